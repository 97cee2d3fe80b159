"""The steps that pass over a map."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from triton import cdiv

from ...ops import PAIR_POOLS, Op, pooled_size
from ...reference.pooling import dct_profiles
from .kernels.arithmetic import reciprocal
from .kernels.hierarchical_gradient import (
    WindowGrid,
    ghp_gradient_by_vector,
    ghp_gradient_by_window,
)
from .kernels.scale import map_gradient, scale
from .kernels.squeeze import combine_splits, squeeze
from .kernels.vectors import VectorForm, VectorSizes
from .kernels.window import WindowSizes, window_pool, window_pool_gradient
from .map_geometry import Geometry, Strides
from .memory import Memory
from .rules import THREADS, Rule
from .steps import Buffer, Phase, Step, Vector

Buffers = tuple[Buffer | None, ...]

# What to read, the step that reduces the map, and any step that combines its splits.
Reduction = tuple[Vector, Phase, Phase]


@functools.cache  # For good: a captured graph may hold a table's address.
def dct_table(
    axis: int, length: int, grid: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Made on another thread, so that it is not taken from the memory pool of a graph's warm-up."""

    def make() -> Tensor:
        like = torch.empty(0, dtype=torch.float64, device="cpu")
        return dct_profiles(like, axis, length, grid).to(dtype).to(device)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class MapSteps:
    def __init__(self, op: Op, memory: Memory, rule: Rule, dy: Strides | None) -> None:
        self.op, self.memory = op, memory
        self.geometry = Geometry(op, memory.inputs["x"], rule, dy)
        self.tables = (Buffer("down"), Buffer("across")) if op.pool == "dct" else (None, None)
        self.details = (memory.saved("tie_shares"), memory.saved("remainders"))

    def squeeze(self, result: Buffer | None, is_read_in_parts: bool) -> Reduction:
        copy = self.memory.saved("pooled")
        others = (None if copy == result else copy, *self.details)
        sources = (self.memory.saved("codes"), Buffer("x"), None, *self.tables)
        return self._reduce(self.op.pool, result, others, sources, is_read_in_parts)

    def gate_gradient(self, result: Buffer | None) -> Reduction:
        """Σ dy·x. With no `result` it may stay in parts."""
        sources = (None, Buffer("x"), Buffer("dy"), None, None)
        return self._reduce("product", result, (None, None, None), sources, result is None)

    def scale(self, result: Buffer, source: Buffer, gate: Buffer) -> Step:
        return Step(scale, (result, source, gate), *self.geometry.patches(""))

    def gradient(self, dz: Buffer, gate: Buffer | None) -> Step:
        """dx from the pool, plus dy · gate where there is a gate."""
        pool, geometry = self.op.pool, self.geometry
        buffers: Buffers = (Buffer("dx"), Buffer("dy") if gate else None, gate, dz)
        if pool != "ghp":
            pooled = self.memory.saved("pooled") if any(self.details) else None
            buffers += (pooled, *self.details, Buffer("x"), *self.tables)
            return Step(map_gradient, buffers, *geometry.patches(pool))
        buffers += (self.memory.saved("codes"), Buffer("x"))
        sizes, form, tasks = geometry.patches(pool)
        if not geometry.channels_last:
            return Step(ghp_gradient_by_vector, buffers, sizes, form, tasks)
        height, width = geometry.plane
        windows, _, tasks = geometry.patches(pool, (height // 3 + 1, width // 3 + 1))
        return Step(ghp_gradient_by_window, buffers, WindowGrid(sizes, windows), form, tasks)

    def window_pool(self, result: Buffer, weights: Buffer | None = None) -> Step:
        window = self.op.window
        own = self.geometry.patches("window").sizes
        plane = pooled_size(self.memory.inputs["x"], window)
        pooled, form, tasks = self.geometry.patches("window", plane)
        sizes = WindowSizes._make((own, pooled, *window, *map(reciprocal, window[2:4])))
        buffers = (result, weights, Buffer("x"), Buffer("dy") if weights else None)
        return Step(window_pool, buffers, sizes, form, tasks)

    def window_gradient(self) -> list[Phase]:
        x = self.memory.inputs["x"]
        count = math.prod((*x.shape[:2], *pooled_size(x, self.op.window)))
        peaks, weights = self.memory.scratch(count), self.memory.scratch(count)
        first = self.window_pool(peaks, weights)
        _, form, tasks = self.geometry.patches("window")
        buffers = (Buffer("dx"), Buffer("x"), peaks, weights)
        return [[first], [Step(window_pool_gradient, buffers, first.sizes, form, tasks)]]

    def _reduce(
        self,
        pool: str,
        result: Buffer | None,
        others: Buffers,
        sources: Buffers,
        is_read_in_parts: bool,
    ) -> Reduction:
        cover, scratch = self.geometry.strips(pool), self.memory.scratch
        batch, channels, splits = self.geometry.batch, self.geometry.channels, cover.sizes.splits
        values = batch * channels * (2 if pool in PAIR_POOLS else 1)
        if splits == 1:
            result = result or scratch(values)
            return Vector(result), [Step(squeeze, (result, *others, *sources), *cover)], []

        partial = scratch(values * splits)
        remainders = scratch(batch * channels * splits) if pool == "moments" else None
        counts = scratch(batch * channels * splits) if remainders or others[1] else None
        first = Step(squeeze, (partial, None, counts, remainders, *sources), *cover)
        if result is None and is_read_in_parts:
            return Vector(partial, splits), [first], []
        result = result or scratch(values)
        reading, kind = "max" if pool == "max" else "", pool if pool in PAIR_POOLS else ""
        second = Step(
            combine_splits,
            (result, *others, partial, counts, remainders),
            VectorSizes(batch, 1, channels, 0, splits),
            VectorForm(cover.form.dtype, 1, THREADS, 0, reading, kind),
            batch * cdiv(channels, THREADS),
        )
        return Vector(partial, splits) if is_read_in_parts else Vector(result), [first], [second]
