"""What becomes of Triton's launches: they run, or are only recorded, or do nothing."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from . import driver, storages, time_model
from .gpus import GPUS, Gpu
from .records import Record

BlockChoice = Callable[[int, int], Iterable[int]]


@contextlib.contextmanager
def simulate(
    gpu: str = "a5000",
    checks_races: bool = True,
    *,
    models_time: bool = True,
    only_blocks: BlockChoice | None = None,
) -> Iterator[list[Record]]:
    """Within it, Triton compiles for one of `GPUS` and its launches run here. Yields their records.

    The time model needs each kernel's register count, for which it runs ptxas. `only_blocks` maps
    a launch's number of blocks, and the bytes of its tensors, to the indices of the blocks to run.
    """
    if gpu not in GPUS:
        raise ValueError(f"gpu must be one of {list(GPUS)}; got {gpu!r}")
    if only_blocks and models_time:
        raise ValueError("only_blocks needs models_time=False: the model takes whole launches")
    records: list[Record] = []
    simulation = _Simulation(GPUS[gpu], checks_races, models_time, only_blocks)
    with driver.activated(gpu, records, simulation.run), storages.noting_addresses():
        yield records


@contextlib.contextmanager
def compile_only(gpu: str = "a5000") -> Iterator[list[Record]]:
    """Compiles for one of `TARGETS` and records the launches. Their results stay unwritten."""
    records: list[Record] = []
    with driver.activated(gpu, records):
        yield records


def skip_launches(gpu: str = "a5000") -> contextlib.AbstractContextManager[None]:
    """Compiles, but a launch does nothing at all, which leaves only the host's time."""
    return driver.activated(gpu, None)


class _Simulation(NamedTuple):
    gpu: Gpu
    checks_races: bool
    models_time: bool
    only_blocks: BlockChoice | None

    def run(self, record: Record, values: list[int]) -> None:
        binary, gpu = record.binary, self.gpu
        assert binary is not None
        kernel, resident = binary.program.kernel, 0
        if self.models_time:
            each = gpu.resident(kernel.threads, binary.registers, binary.shared_bytes)
            resident = min(record.blocks, gpu.processors * each)
        is_pointer = kernel.parameters.values()
        addresses = [value for value, keep in zip(values, is_pointer, strict=True) if keep]
        memory = storages.holding(addresses)
        chosen = (
            self.only_blocks(record.blocks, sum(map(len, memory))) if self.only_blocks else None
        )
        launch, record.spans = binary.program.run(
            record.grid,
            values,
            memory,
            chosen,
            shared_bytes=binary.shared_bytes,
            checks_races=self.checks_races,
            models_caches=self.models_time,
            resident_blocks=resident,
            l2_bytes=int(gpu.l2_bytes * time_model.L2_SHARE),
        )
        record.instructions = 32 * launch.issue
        if self.models_time:
            record.dram_bytes = launch.dram_read + launch.dram_written
            record.limits = time_model.limits(gpu, launch)
            record.microseconds = time_model.microseconds(record.limits)
