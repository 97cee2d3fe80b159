"""Sends our launches through Triton's real NVIDIA launcher, into a mock of the CUDA library.

Each launch must deliver exactly the parameters that its PTX declares. Run in a process of its own,
with a folder for the mock as its argument.
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from triton.backends.nvidia import driver as nvidia
from triton.runtime import driver
from triton.runtime.cache import get_cache_manager

import chanattn_kernels as ck
from chanattn_kernels.backends.triton import override
from tests.support.cases import MAIN_CASES
from tests.support.stand_in import compile_only

RECEIVER = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))
WIDTHS = {"32": ctypes.c_int32, "64": ctypes.c_int64}


def load_mock(folder):
    """Every function succeeds and does nothing, but a launch calls `receiver`."""
    sources = "".join(Path(nvidia.__file__).with_suffix(s).read_text() for s in (".c", ".py"))
    names = set(re.findall(r"\bcu[A-Z]\w+", sources)) - {"cuLaunchKernelEx"}
    code = "".join(
        f"int {name}() {{ return 0; }} int {name}_v2() {{ return 0; }}" for name in names
    )
    code += """void (*receiver)(void*, void**);
        int cuLaunchKernelEx(void* grid, void* f, void** v) { receiver(grid, v); return 0; }"""
    library = folder / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
    subprocess.run(build, input=code, text=True, check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(library))


def run_time_values(types, values):
    """What the kernel takes, by the signature that it was compiled with."""
    for kind, value in zip(types, values, strict=True):
        if isinstance(kind, tuple):
            yield from run_time_values(kind, value)
        elif kind != "constexpr":
            yield value


class CheckedLauncher:
    mock, count = None, 0

    def __init__(self, source, metadata):
        self.real, self.types = nvidia.CudaLauncher(source, metadata), source.signature.values()
        (ptx,) = Path(get_cache_manager(metadata.hash).cache_dir).glob("*.ptx")
        entry = re.search(r"\.entry \w+\((.*?)\)", ptx.read_text(), re.S)[1]
        self.widths = [WIDTHS[bits] for bits in re.findall(r"\.param \.[a-z](\d+)", entry)]

    def __call__(self, x, y, z, stream, _binary, *rest):
        seen = []

        def receive(grid, values):
            seen.append(
                (grid[:3], [w.from_address(values[i]).value for i, w in enumerate(self.widths)])
            )

        receiver = RECEIVER(receive)
        ctypes.c_void_p.in_dll(self.mock, "receiver").value = ctypes.cast(
            receiver, ctypes.c_void_p
        ).value
        self.real(x, y, z, stream, 1, *rest)
        expected = [
            *run_time_values(self.types, rest[4:]),
            0,
            0,
        ]  # Triton adds two scratch pointers.
        assert seen == [([x, y, z], expected)], (seen, expected)
        CheckedLauncher.count += 1


def main():
    CheckedLauncher.mock = load_mock(Path(sys.argv[1]))
    with compile_only(86), ck.use_backend("triton"):
        driver.active.launcher_cls = CheckedLauncher
        driver.active.launch = getattr(nvidia.CudaUtils(), "launch", None)
        driver.active.build_signature_metadata = getattr(
            nvidia.CudaUtils(), "build_signature_metadata", None
        )
        for name, variant in (
            ("gsaca", None),
            ("meca", None),
            ("clocal", None),
            ("window", None),
            ("se", "merged"),
        ):
            case = MAIN_CASES[name]
            inputs = case.inputs((3, 24, 7, 7))
            with override(variant):
                torch.autograd.grad(case(*inputs).sum(), inputs)
    print(CheckedLauncher.count)


if __name__ == "__main__":
    main()
