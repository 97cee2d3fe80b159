"""The time that a launch's counts would take on a GPU."""

from .costs import ALU, DOUBLE, SPECIAL
from .gpus import Gpu
from .machine import Launch

LAUNCH_MICROSECONDS = 2.0  # One node of a CUDA graph that does nothing.
DRAM_SHARE = 0.9  # Of the peak, which is what a plain copy reaches.
L2_SHARE = 0.75  # Of its size, since replacement is not perfect.
BLOCK_START_CYCLES = 100


def limits(gpu: Gpu, launch: Launch) -> dict[str, float]:
    """Microseconds that each resource would need, were it the only limit."""
    blocks = launch.block_count
    busy, cycles_per_microsecond = min(blocks, gpu.processors), 1e3 * gpu.gigahertz
    busiest_pipe = max(
        launch.issue / 4,
        launch.pipes[ALU] / 2,
        launch.pipes[SPECIAL] * 2,
        launch.pipes[DOUBLE] * 32 / gpu.fp64_lanes,
    )
    waves = (launch.block_cycles + blocks * BLOCK_START_CYCLES) / launch.resident_blocks
    cycles = {
        "l2": launch.l2_traffic / min(64 * busy, 24 * gpu.processors),
        "l1": launch.l1_cycles / busy,
        "arithmetic": busiest_pipe / busy,
        "latency": max(waves, launch.longest_block),
    }
    dram_bytes = launch.dram_read + launch.dram_written
    return {
        "dram": dram_bytes / (1e3 * gpu.gigabytes_per_second * DRAM_SHARE),
        **{name: count / cycles_per_microsecond for name, count in cycles.items()},
    }


def microseconds(limits: dict[str, float]) -> float:
    """A soft maximum: limits that are close to each other do not overlap perfectly."""
    return LAUNCH_MICROSECONDS + sum(limit**4 for limit in limits.values()) ** 0.25
