"""Runs launches on the machine in csrc/."""

import ctypes
import math
import threading
from array import array
from collections.abc import Iterable, Sequence
from ctypes import c_double, c_int64, c_uint64, c_void_p

from . import building, ptx
from .errors import KernelFault

_running = threading.Lock()  # All launches share one L2.


class Span(ctypes.Structure):
    """As in csrc/launch.h, like `Launch`."""

    _fields_ = (
        *[(name, c_uint64) for name in ("begin", "end")],
        *[(name, c_uint64 * 6) for name in ("loaded", "stored")],
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *[(name, c_void_p) for name in ("code", "handlers", "first_values", "spans", "blocks")],
        *[(name, c_int64) for name in ("register_count", "span_count", "block_count")],
        *[(name, c_int64) for name in ("threads", "shared_bytes")],
        ("grid", c_int64 * 3),
        *[(name, c_int64) for name in ("checks_races", "models_caches")],
        *[(name, c_int64) for name in ("resident_blocks", "l2_bytes")],
        ("issue", c_double),
        ("pipes", c_double * 4),
        *[(name, c_double) for name in ("l1_cycles", "l2_traffic", "dram_read", "dram_written")],
        *[(name, c_double) for name in ("block_cycles", "longest_block")],
        ("failed_at", c_int64),
    )


class Program:
    def __init__(self, text: str) -> None:
        self.kernel = ptx.Kernel(text)
        self._handlers = array("Q", building.handlers(self.kernel.bodies))

    def run(
        self,
        grid: tuple[int, int, int],
        values: Sequence[int],
        memory: Sequence[range],
        blocks: Iterable[int] | None,
        **settings: int,
    ) -> tuple[Launch, list[Span]]:
        """`values` are the parameters' bits, and `settings` are fields of `Launch`."""
        kernel, count = self.kernel, math.prod(grid)
        first_values = self._first_values(grid, values)
        spans = (Span * len(memory))(*[Span(part.start, part.stop) for part in memory])
        chosen = array("q", sorted({index for index in blocks or () if 0 <= index < count}))
        launch = Launch(
            code=kernel.code.buffer_info()[0],
            handlers=self._handlers.buffer_info()[0],
            first_values=first_values.buffer_info()[0],
            spans=ctypes.addressof(spans),
            blocks=None if blocks is None else chosen.buffer_info()[0],
            register_count=len(first_values),
            span_count=len(spans),
            block_count=count if blocks is None else len(chosen),
            threads=kernel.threads,
            grid=grid,
            **settings,
        )
        with _running:
            fault = building.machine().run(ctypes.byref(launch))
        if fault:
            raise KernelFault(f"{fault.decode()}\n  at {kernel.describe(launch.failed_at)}")
        return launch, list(spans)

    def _first_values(self, grid: Sequence[int], values: Sequence[int]) -> "array[int]":
        given = {
            **dict(zip(self.kernel.parameters, values, strict=True)),
            **{f"%nctaid.{axis}": size for axis, size in zip("xyz", grid, strict=True)},
            "%ntid.x": self.kernel.threads,
        }
        first_values = self.kernel.first_values[:]
        for name, value in given.items():
            if name in self.kernel.registers:
                first_values[self.kernel.registers[name]] = value
        return first_values


def flush_l2() -> None:
    """The next launch finds a cold cache."""
    with _running:
        building.machine().flush_l2()
