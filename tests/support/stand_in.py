"""A Triton driver for a GPU that is not there. Launches are compiled and recorded, never run.

Use it on CPU tensors, in a process without TRITON_INTERPRET. Results stay unwritten.
"""

import contextlib
import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

TARGETS = (75, 80, 86, 89, 90, 120, "gfx942")
SHARED_BYTES = 64 * 1024


class Instruction(NamedTuple):
    address: int
    is_guarded: bool
    opcode: str
    operands: str


@dataclass(frozen=True)
class Binary:
    name: str
    shared_bytes: int
    image: bytes = field(repr=False)

    @functools.cached_property
    def resources(self):
        """Registers for each thread, and bytes spilled to its stack."""
        if b"amdgcn" in self.image:
            fields = (b".vgpr_count", b".private_segment_fixed_size")
            return tuple(_packed_integer(self.image, name) for name in fields)
        usage = self._inspect("-res-usage")
        return tuple(int(re.search(rf"\b{name}:(\d+)", usage)[1]) for name in ("REG", "STACK"))

    @functools.cached_property
    def instructions(self):
        """Those of an NVIDIA binary."""
        line = re.compile(r"^\s+/\*(\w+)\*/\s+(@\S+\s+)?(\S+?)(\s[^;]*)?;", re.MULTILINE)
        return [
            Instruction(int(address, 16), bool(guard), opcode, operands.strip())
            for address, guard, opcode, operands in line.findall(self._inspect("-sass"))
            if opcode != "NOP"
        ]

    def _inspect(self, option):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(self.image)
            command = [knobs.nvidia.cuobjdump.path, option, path]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _packed_integer(image, name):
    """A field of the MessagePack metadata in an AMD binary."""
    at = image.index(name) + len(name)
    length = {0xCC: 1, 0xCD: 2, 0xCE: 4}.get(image[at])
    return image[at] if length is None else int.from_bytes(image[at + 1 : at + 1 + length], "big")


@dataclass(frozen=True)
class Launch:
    binary: Binary
    grid: tuple[int, int, int]
    device: object
    stream: object
    arguments: tuple = field(repr=False)

    @property
    def name(self):
        return self.binary.name


class StandIn:
    """With `record` off, a launch does nothing at all, which leaves only the host's time."""

    def __init__(self, arch, record, device):
        is_amd = isinstance(arch, str)
        self.target = GPUTarget("hip" if is_amd else "cuda", arch, 64 if is_amd else 32)
        self.device = arch if device is None else device  # Triton keeps kernels by device.
        self.stream = 0
        self.utils = self
        self.record = record
        self.launches = []

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self.device

    def set_current_device(self, device):
        self.device = device

    def get_current_stream(self, device):
        return self.stream

    def get_device_properties(self, device):
        return {"max_shared_mem": SHARED_BYTES}

    def load_binary(self, name, image, shared_bytes, device):
        # A module of None spares Triton 3.8 from unloading it when no driver is active any more.
        return None, _binary(name, shared_bytes, image), 0, 0, 1024

    def launcher_cls(self, source, metadata):
        return _launch


_binary = functools.cache(Binary)


def _launch(x, y, z, stream, binary, _metadata, details, enter, _leave, *arguments):
    active = driver._active  # Triton's caches outlive the driver that loaded a kernel.
    if active.record:
        if not (0 < x < 2**31 and 0 < y < 2**16 and 0 < z < 2**16):
            raise RuntimeError(f"{binary.name} has a grid that no card takes: {(x, y, z)}")
        if enter is not None:
            enter(details)
        active.launches.append(Launch(binary, (x, y, z), active.device, stream, arguments))


@contextlib.contextmanager
def compile_only(arch, record=True, device=None):
    """Yields the list of launches made for `arch`, one of `TARGETS`."""
    stand_in, previous = StandIn(arch, record, device), driver._active
    driver.set_active(stand_in)
    try:
        yield stand_in.launches
    finally:
        driver.set_active(previous)
