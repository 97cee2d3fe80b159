"""How a pass covers a map: its tiles and tasks, as the sizes and the form that its kernel takes."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor
from triton import cdiv

from ... import layout
from ...ops import Op
from . import rules
from .kernels.arithmetic import float_bits, reciprocal
from .kernels.map_tiles import MapForm, MapSizes
from .memory import takes_hard_max
from .rules import THREADS, Rule, Tile

Strides = tuple[int, int, int]
Plane = tuple[int, int]
_NARROW_SPAN = 2**30  # Leaves room in 32 bits for the lanes of a tile that lie past the end.


class Cover(NamedTuple):
    sizes: MapSizes
    form: MapForm
    tasks: int


def sum_dtype(dtype: torch.dtype) -> tl.dtype:
    return tl.float64 if dtype == torch.float64 else tl.float32


def _touched(length: int, vector: int) -> int:
    """The most stretches of `length` elements, laid end to end, that an aligned vector touches."""
    return cdiv(length - math.gcd(length, vector) + vector, length)


class Geometry:
    """For one map x. `dy` is the strides of its upstream gradient, by sample, channel, position."""

    def __init__(self, op: Op, x: Tensor, rule: Rule, dy: Strides | None) -> None:
        self.op, self.dtype, self.rule, self.dy = op, x.dtype, rule, dy
        self.batch, self.channels = x.shape[:2]
        self.positions = math.prod(x.shape[2:])
        self.plane = (x.shape[2], self.positions // x.shape[2])
        self.down, self.across = (cdiv(length, 3) for length in self.plane)
        is_a_point = self.positions == 1 and op.pool != "window"  # It has both layouts.
        self.channels_last = is_a_point or layout.is_channels_last(x)
        self.widest = rules.VECTOR_BYTES // x.element_size()
        fills_vectors = not self.channels_last and self.channels * self.positions % self.widest == 0
        self.vector = self.widest if fills_vectors else math.gcd(self.channels, self.widest)

    def strips(self, pool: str) -> Cover:
        vector, length, run = self.vector, self.positions, 1
        least = 4 * vector  # Two whole sectors of memory.
        if pool != "ghp":
            is_light = pool in ("avg", "energy", "product") and not self._is_strided(vector, length)
            each = max(vector, 2) * (4 if is_light else 2)
            least = least if is_light else 2 * vector
            if not self.channels_last:
                length += vector - math.gcd(length, vector)
        elif self.channels_last:
            each, length = max(vector, 2), self.down * self.across
        elif vector == self.widest and takes_hard_max(self.op, self.dtype):
            run = 3 if self.across in (1, 2, 3, 6) else 5
            each, least, length = 1, 1, self.down * cdiv(self.across, run)
        else:
            vector, each, least, length = 1, 4, 8, self.down * self.across
        tile = rules.strip_tile(self.channels, length, self.channels_last, THREADS * each, least)
        blocks, steps = cdiv(self.channels, tile.rows), cdiv(length, tile.columns)
        splits = rules.split_count(self.rule, self.batch * blocks, steps)
        sizes, form, tasks = self._cover(pool, vector, tile, self.plane, blocks * splits, run)
        return Cover(sizes._replace(steps=steps, splits=splits, first_sample=0), form, tasks)

    def patches(self, pool: str, pooled: Plane | None = None) -> Cover:
        """Of x, or of a pooled map in its layout, which has vectors only along the channels."""
        vector = self.vector if self.channels_last or pooled is None else 1
        positions = math.prod(pooled or self.plane)
        is_heavy = pool == "window" or (pool == "ghp" and self.channels_last)
        lanes = THREADS * max(vector, 2) * (1 if is_heavy else 2)
        tile, tasks = Tile(lanes // vector, vector), cdiv(self.channels * positions, lanes)
        cover = self._cover(pool, vector, tile, pooled or self.plane, tasks, 1)
        if pool == "ghp" and not self.channels_last:
            return cover._replace(form=replace(cover.form, lines=_touched(self.plane[1], vector)))
        return cover

    def _is_strided(self, vector: int, positions: int) -> bool:
        if self.dy is None:
            return False
        sample, channel, position = self.dy
        if self.channels_last:
            matches = channel == 1 and (positions == 1 or position % vector == 0)
        else:
            matches = position == 1 and (self.channels == 1 or channel == positions)
        return not (matches and (self.batch == 1 or sample % vector == 0))

    def _cover(
        self, pool: str, vector: int, tile: Tile, plane: Plane, tasks: int, run: int
    ) -> Cover:
        op, channels, positions = self.op, self.channels, math.prod(plane)
        dense = (1, channels) if self.channels_last else (positions, 1)
        dy_sample, dy_channel, dy_position = self.dy or (channels * positions, *dense)
        divisors = {
            "channels": channels,
            "positions": positions,
            "height": plane[0],
            "width": plane[1],
            "runs": cdiv(self.across, run),
            "tasks": tasks,
            "blocks": cdiv(channels, tile.rows),
        }
        sizes = MapSizes(
            **divisors,
            **{f"by_{name}": reciprocal(size) for name, size in divisors.items()},
            down=self.down,
            across=self.across,
            first_sample=self.batch - 1 if self.rule.variant == "reversed" else 0,
            dy_sample=dy_sample,
            dy_channel=dy_channel,
            dy_position=dy_position,
            tau=float_bits(op.tau),
            sharpness=float_bits(1 / op.tau),
            share=float_bits(1 / (self.down * self.across if pool == "ghp" else positions)),
        )
        # The DCT finds a channel's basis from 16 times its number.
        spans = (channels * max(positions, self.positions, 16, dy_channel), positions * dy_position)
        is_small_window = pool == "ghp" or (pool == "window" and math.prod(op.window[:2]) <= 9)
        form = MapForm(
            dtype=sum_dtype(self.dtype),
            index=tl.int32 if max(spans) < _NARROW_SPAN else tl.int64,
            channels_last=self.channels_last,
            vector=vector,
            planes=1 if self.channels_last or run > 1 else _touched(positions, vector),
            rows=tile.rows,
            columns=tile.columns,
            pool=pool,
            hard=is_small_window and takes_hard_max(op, self.dtype),
            run=run,
            strided_dy=self._is_strided(vector, positions),
        )
        return Cover(sizes, form, self.batch * tasks)
