"""GPUs, by their data sheets."""

from typing import NamedTuple

_REGISTERS_PER_PROCESSOR = 65536
_RESERVED_SHARED_BYTES = 1024  # For each block.


class Target(NamedTuple):
    """What compiling and planning a launch need to know."""

    arch: int | str
    processors: int
    l2_bytes: int
    shared_bytes: int  # The most for one block.


class Gpu(NamedTuple):
    arch: int
    processors: int
    gigahertz: float
    gigabytes_per_second: float
    l2_bytes: int
    threads: int  # The most on one processor, like the next three.
    blocks: int
    shared_bytes: int
    fp64_lanes: int

    @property
    def target(self) -> Target:
        shared_bytes = self.shared_bytes - _RESERVED_SHARED_BYTES
        return Target(self.arch, self.processors, self.l2_bytes, shared_bytes)

    def resident(self, threads: int, registers: int, shared_bytes: int) -> int:
        """Blocks that fit on one processor. Registers are handed out in eights."""
        by_registers = _REGISTERS_PER_PROCESSOR // (threads * -(-registers // 8) * 8)
        by_memory = self.shared_bytes // (shared_bytes + _RESERVED_SHARED_BYTES)
        return max(1, min(self.blocks, self.threads // threads, by_registers, by_memory))


GPUS = {
    "rtx2080ti": Gpu(75, 68, 1.55, 616, 11 << 19, 1024, 16, 64 << 10, 2),
    "a5000": Gpu(86, 64, 1.70, 768, 6 << 20, 1536, 16, 100 << 10, 2),
    "rtx4090": Gpu(89, 128, 2.52, 1008, 72 << 20, 1536, 24, 100 << 10, 2),
    "rtx5090": Gpu(120, 170, 2.41, 1792, 96 << 20, 1536, 24, 100 << 10, 2),
    "h100": Gpu(90, 132, 1.75, 3350, 50 << 20, 2048, 32, 228 << 10, 64),
}

# The last two can be compiled for, but not simulated.
TARGETS = {
    **{name: gpu.target for name, gpu in GPUS.items()},
    "a100": Target(80, 108, 40 << 20, 163 << 10),
    "mi300x": Target("gfx942", 304, 4 << 20, 64 << 10),
}
