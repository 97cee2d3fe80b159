"""Sends our launches through Triton's real NVIDIA launcher, and prints how many it checked.

Each must deliver exactly the parameters that its PTX declares. Run it in the environment that
`mock_cuda.build` returns.
"""

import ctypes
import os
import re
from pathlib import Path

import torch
from triton import knobs
from triton.backends.nvidia import driver as nvidia
from triton.runtime import driver

from ptxsim.arguments import parameter_bits
from tests.support.backends import compiling_for
from tests.support.cases import MAIN_CASES
from tests.triton_backend import mock_cuda

RECEIVER = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))
FAKE_FUNCTION = 1


def load_mock():
    """A real driver must never be handed the fake function."""
    mock = ctypes.CDLL(mock_cuda.NAME)
    mapped = set(re.findall(r"/\S*libcuda\.so\S*", Path("/proc/self/maps").read_text()))
    assert mapped == {os.path.realpath(os.environ["LD_PRELOAD"])}, mapped
    return mock


def linked_to_mock(kind, *arguments):
    """What Triton builds against the mock stays out of the user's cache."""
    with knobs.cache.scope():
        knobs.cache.dir = os.environ["TRITON_LIBCUDA_PATH"]
        return kind(*arguments)


def deliver(mock, launch, widths):
    """The grid and the parameters of each launch that reaches the mock."""
    seen = []

    def receive(grid, values):
        data = [ctypes.string_at(values[i], bits // 8) for i, bits in enumerate(widths)]
        seen.append((grid[:3], [int.from_bytes(value, "little") for value in data]))

    receiver = RECEIVER(receive)
    address = ctypes.cast(receiver, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(mock, "receiver").value = address
    launch()
    return seen


def checking(mock, simulated_launcher):
    def launcher(source, metadata):
        real = linked_to_mock(nvidia.CudaLauncher, source, metadata)
        record = simulated_launcher(source, metadata)

        def launch(x, y, z, stream, binary, *rest):
            entry = re.search(r"\.entry \w+\((.*?)\)", binary.ptx, re.S)[1]
            widths = [int(bits) for bits in re.findall(r"\.param \.[a-z](\d+)", entry)]
            values = parameter_bits(source.signature.values(), rest[4:])
            expected = [value % 2**bits for value, bits in zip(values, widths, strict=True)]
            seen = deliver(mock, lambda: real(x, y, z, stream, FAKE_FUNCTION, *rest), widths)
            assert seen == [([x, y, z], expected)], (seen, expected)
            record(x, y, z, stream, binary, *rest)

        return launch

    return launcher


def main():
    mock, utilities = load_mock(), linked_to_mock(nvidia.CudaUtils)
    with compiling_for("a5000") as launches:
        driver.active.launcher_cls = checking(mock, driver.active.launcher_cls)
        for name in ("launch", "build_signature_metadata"):  # Triton 3.6 has neither.
            setattr(driver.active, name, getattr(utilities, name, None))
        for name in ("gsaca", "meca", "clocal", "window", "se"):
            inputs = MAIN_CASES[name].inputs()
            torch.autograd.grad(MAIN_CASES[name](*inputs).sum(), inputs)
    print(len(launches))


if __name__ == "__main__":
    main()
