"""The steps that pass over a map."""

import functools
import math

import torch
import triton.language as tl
from torch import Tensor
from triton import cdiv

from ... import layout
from ...ops import PAIR_POOLS, Op, pooled_size
from ...reference.pooling import dct_profiles
from . import rules
from .kernels.arithmetic import float_bits, reciprocal
from .kernels.map_tiles import MapForm, MapSizes
from .kernels.scale import map_gradient, scale
from .kernels.squeeze import combine_splits, squeeze
from .kernels.vectors import VectorForm, VectorSizes
from .kernels.window import WindowSizes, window_pool, window_pool_gradient
from .memory import Memory, takes_hard_max
from .rules import THREADS, Rule, Tile
from .steps import Buffer, Phase, Step, Vector

Strides = tuple[int, int, int]
_NARROW_SPAN = 2**30  # Leaves room for the lanes of a tile that lie past the end.


@functools.cache  # For good: a captured graph may hold their addresses.
def dct_table(
    axis: int, length: int, grid: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    like = torch.empty(0, dtype=torch.float64, device="cpu")
    return dct_profiles(like, axis, length, grid).to(dtype).to(device)


def sum_dtype(dtype: torch.dtype) -> tl.dtype:
    return tl.float64 if dtype == torch.float64 else tl.float32


class MapSteps:
    """For one map x. `dy` is the strides of its upstream gradient, by sample, channel, position."""

    def __init__(self, op: Op, memory: Memory, rule: Rule, dy: Strides | None) -> None:
        self.op, self.memory, self.rule, self.dy = op, memory, rule, dy
        self.x = x = memory.inputs["x"]
        self.batch, self.channels = x.shape[:2]
        self.positions = math.prod(x.shape[2:])
        self.plane = (x.shape[2], self.positions // x.shape[2])
        self.windows = ((self.plane[0] + 2) // 3, (self.plane[1] + 2) // 3)
        is_a_point = self.positions == 1 and op.pool != "window"  # Both layouts at once.
        self.channels_last = is_a_point or layout.is_channels_last(x)
        widest = rules.VECTOR_BYTES // x.element_size()
        fills_vectors = not self.channels_last and self.channels * self.positions % widest == 0
        self.vector = widest if fills_vectors else math.gcd(self.channels, widest)
        self.tables: tuple[Buffer | None, ...] = (None, None)
        if op.pool == "dct":
            self.tables = (Buffer("down"), Buffer("across"))

    def squeeze(self, result: Buffer | None, is_read_in_parts: bool) -> tuple[Vector, Phase, Phase]:
        """The pool: what to read, its step, and the step that completes `result` from any splits."""
        copy = self.memory.saved("pooled")
        copy = None if copy == result else copy
        outputs = (result, copy, self.memory.saved("counts"))
        sources = (self.memory.saved("codes"), Buffer("x"), None, *self.tables)
        return self._reduce(self.op.pool, outputs, sources, is_read_in_parts)

    def gate_gradient(self, result: Buffer | None) -> tuple[Vector, Phase, Phase]:
        """Σ dy·x, like `squeeze`. With no `result` it may stay in parts."""
        sources = (None, Buffer("x"), Buffer("dy"), None, None)
        return self._reduce("product", (result, None, None), sources, result is None)

    def scale(self, result: Buffer, source: Buffer, gate: Buffer) -> Step:
        sizes, form = self._patches("", 2, self.vector)
        return Step(scale, (result, source, gate), sizes, form, self.batch * sizes.tasks)

    def gradient(self, dz: Buffer, gate: Buffer | None) -> Step:
        """dx from the pool, plus dy · gate where there is a gate."""
        pool, saved = self.op.pool, self.memory.saved
        buffers = (
            *(Buffer("dx"), Buffer("dy") if gate else None, gate, dz),
            saved("pooled") if pool in ("max", *PAIR_POOLS) else None,
            *(saved("counts"), saved("codes")),
            Buffer("x"),
            *self.tables,
        )
        sizes, form = self._patches(pool, 2, self.vector)
        return Step(map_gradient, buffers, sizes, form, self.batch * sizes.tasks)

    def window_pool(self, result: Buffer, weights: Buffer | None = None) -> Step:
        vector = self.vector if self.channels_last else 1
        pooled, form = self._patches("window", 1, vector, pooled_size(self.x, self.op.window))
        buffers = (result, weights, Buffer("x"), Buffer("dy") if weights else None)
        sizes = self._window_sizes(self._patches("window", 1, vector)[0], pooled)
        return Step(window_pool, buffers, sizes, form, self.batch * pooled.tasks)

    def window_gradient(self) -> list[Phase]:
        count = self.batch * self.channels * math.prod(pooled_size(self.x, self.op.window))
        peaks, weights = self.memory.scratch(count), self.memory.scratch(count)
        first = self.window_pool(peaks, weights)
        own, form = self._patches("window", 1, self.vector)
        sizes = self._window_sizes(own, first.sizes.pooled)
        buffers = (Buffer("dx"), Buffer("x"), peaks, weights)
        return [[first], [Step(window_pool_gradient, buffers, sizes, form, self.batch * own.tasks)]]

    def _window_sizes(self, own: MapSizes, pooled: MapSizes) -> WindowSizes:
        window = self.op.window
        return WindowSizes._make((own, pooled, *window, *map(reciprocal, window[2:4])))

    def _reduce(
        self,
        pool: str,
        outputs: tuple[Buffer | None, ...],
        sources: tuple[Buffer | None, ...],
        is_read_in_parts: bool,
    ) -> tuple[Vector, Phase, Phase]:
        sizes, form = self._strips(pool)
        result, copy, counts = outputs
        planes, splits = self.batch * self.channels, sizes.splits
        values = planes * (2 if pool in PAIR_POOLS else 1)
        if result is None and (splits == 1 or not is_read_in_parts):
            result = self.memory.scratch(values)
        outputs = (result, copy, counts)
        first = Step(squeeze, (*outputs, None, *sources), sizes, form, self.batch * sizes.tasks)
        if result and splits == 1:
            return Vector(result), [first], []

        partial = self.memory.scratch(values * splits)
        tallies = self.memory.scratch(planes * splits) if counts or pool == "moments" else None
        remainders = self.memory.scratch(planes * splits) if pool == "moments" else None
        first = first._replace(buffers=(partial, None, tallies, remainders, *sources))
        if result is None:
            return Vector(partial, splits), [first], []
        kind = pool if pool in PAIR_POOLS else ""
        second = Step(
            combine_splits,
            (*outputs, partial, tallies, remainders),
            VectorSizes(self.batch, 1, self.channels, 0, splits),
            VectorForm(form.dtype, 1, THREADS, 0, "max" if pool == "max" else "", kind),
            self.batch * cdiv(self.channels, THREADS),
        )
        return Vector(partial, splits) if is_read_in_parts else Vector(result), [first], [second]

    def _strips(self, pool: str) -> tuple[MapSizes, MapForm]:
        vector, length = self.vector, self.positions
        if pool == "ghp":
            length = math.prod(self.windows)
            vector = vector if self.channels_last else 1
            each = max(vector, 4)
        else:
            is_light = pool in ("avg", "energy", "product") and not self._is_strided(vector, length)
            each = max(vector, 2) * (4 if is_light else 2)
            if not self.channels_last:
                length += vector - math.gcd(length, vector)
        tile = self._tile(length, each, vector)
        blocks, steps = cdiv(self.channels, tile.rows), cdiv(length, tile.columns)
        splits = rules.split_count(self.rule, self.batch * blocks, steps)
        return self._describe(pool, vector, tile, self.plane, blocks * splits, steps, splits)

    def _patches(
        self, pool: str, vectors: int, vector: int, plane: tuple[int, int] | None = None
    ) -> tuple[MapSizes, MapForm]:
        plane = plane or self.plane
        positions, each = math.prod(plane), max(vector, 2) * vectors
        if self.channels_last:
            tile = self._tile(positions, each, vector)
            tasks = cdiv(self.channels, tile.rows) * cdiv(positions, tile.columns)
        else:
            tile = Tile(THREADS * each // vector, vector)
            tasks = cdiv(self.channels * positions, THREADS * each)
        return self._describe(pool, vector, tile, plane, tasks, 0, 0)

    def _tile(self, length: int, each: int, vector: int) -> Tile:
        least = 4 * vector  # Two whole sectors of memory.
        tile = rules.map_tile(self.channels, length, self.channels_last, THREADS * each, least)
        return tile

    def _is_strided(self, vector: int, positions: int) -> bool:
        if self.dy is None:
            return False
        sample, channel, position = self.dy
        if self.channels_last:
            matches = channel == 1 and (positions == 1 or position % vector == 0)
        else:
            matches = position == 1 and (self.channels == 1 or channel == positions)
        return not (matches and (self.batch == 1 or sample % vector == 0))

    def _describe(
        self,
        pool: str,
        vector: int,
        tile: Tile,
        plane: tuple[int, int],
        tasks: int,
        steps: int,
        splits: int,
    ) -> tuple[MapSizes, MapForm]:
        op, channels, positions = self.op, self.channels, math.prod(plane)
        dense = (1, channels) if self.channels_last else (positions, 1)
        dy = self.dy or (channels * positions, *dense)
        span = max(
            channels * max(positions, self.positions, 16), channels * dy[1], positions * dy[2]
        )
        blocks = cdiv(channels, tile.rows)
        reverses = self.rule.variant == "reversed"
        sizes = MapSizes._make(
            (
                *(*_divisor(channels), *_divisor(positions), plane[0], *_divisor(plane[1])),
                *(self.windows[0], *_divisor(self.windows[1])),
                *(*_divisor(tasks), *_divisor(blocks), steps, splits),
                *(self.batch - 1 if reverses else 0, *dy),
                *(float_bits(op.tau), float_bits(1 / op.tau)),
                float_bits(1 / (math.prod(self.windows) if pool == "ghp" else positions)),
            )
        )
        is_small_window = pool == "ghp" or (pool == "window" and math.prod(op.window[:2]) <= 9)
        form = MapForm(
            dtype=sum_dtype(self.x.dtype),
            index=tl.int32 if span < _NARROW_SPAN else tl.int64,
            channels_last=self.channels_last,
            vector=vector,
            straddles=not self.channels_last and positions % vector != 0,
            rows=tile.rows,
            columns=tile.columns,
            pool=pool,
            hard=is_small_window and takes_hard_max(op, self.x.dtype),
            strided_dy=self._is_strided(vector, positions),
        )
        return sizes, form


def _divisor(size: int) -> tuple[int, int]:
    return size, reciprocal(size)
