"""A block's neighbours, as a prologue to the load of x and an epilogue to each store.

    a  = act(x · scale + shift)
    y  = post_act(branch + shortcut)
    dx = da · act′ · scale − (dx_offset + x · dx_slope)

The vectors come from `stages/batch_norm.py`. With no neighbours, all of this compiles to nothing.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from . import feature_map
from .activations import CLIPPED, activate, chain
from .arithmetic import load_wide
from .context import Context
from .feature_map import Tile
from .launcher import Buffer
from .tiling import Tiling


class Source(NamedTuple):
    """x, and what turns it into the block's input."""

    pointer: Any
    vectors: Any  # Those of `Norm`, as far as the flags call for them.
    HAS_NORM: bool
    HAS_BATCH_TERMS: bool  # Whether dx has the terms that come through the batch's statistics.
    ACTIVATION: str
    IS_CLIPPED: bool
    HAS_PROLOGUE: bool


class Norm(NamedTuple):
    """The values for each lane's channel. The compiler drops the loads that nobody uses."""

    scale: tl.tensor
    shift: tl.tensor
    mean: tl.tensor
    dx_offset: tl.tensor
    dx_slope: tl.tensor


class Activated(NamedTuple):
    value: tl.tensor
    derivative: tl.tensor
    centred: tl.tensor  # x less the norm's mean.


class Tail(NamedTuple):
    """What follows the block."""

    shortcut: Any
    HAS_SHORTCUT: bool
    HAS_POST_ACT: bool


@triton.jit
def norm_at(x: Source, channel: tl.tensor, mask: tl.tensor) -> Norm:
    values: tl.tuple = ()
    for i in tl.static_range(5):
        if x.HAS_BATCH_TERMS or (x.HAS_NORM and i < 3):
            values += (load_wide(x.vectors[i] + channel, mask),)
        else:
            values += (tl.zeros((1, 1), tl.float32),)
    return Norm(*values)


@triton.jit
def norm_of_tile(x: Source, tile: Tile, tiling: Tiling) -> Norm:
    """`norm_at` for an elementwise tile, with fewer loads."""
    values: tl.tuple = ()
    for i in tl.static_range(5):
        if x.HAS_BATCH_TERMS or (x.HAS_NORM and i < 3):
            values += (feature_map.load_by_channel(x.vectors[i], 0, tile, tiling),)
        else:
            values += (tl.zeros((1, 1), tl.float32),)
    return Norm(*values)


@triton.jit
def prologue(x: Source, norm: Norm, raw: tl.tensor) -> Activated:
    value = tl.fma(raw, norm.scale, norm.shift) if x.HAS_NORM else raw
    derivative = tl.full(raw.shape, 1.0, raw.dtype)
    if x.ACTIVATION != "":
        value, derivative = activate(value, x.ACTIVATION, IS_EXACT=not x.HAS_NORM)
    return Activated(value, derivative, raw - norm.mean)


@triton.jit
def masked(found: Activated, inside: tl.tensor, FILL: tl.constexpr) -> Activated:
    """After the prologue, since the activation of a fill value is another value."""
    value, derivative = tl.where(inside, found.value, FILL), tl.where(inside, found.derivative, 0.0)
    return Activated(value, derivative, tl.where(inside, found.centred, 0.0))


@triton.jit
def load(x: Source, norm: Norm, tile: Tile, tiling: Tiling, FILL: tl.constexpr = 0.0) -> Activated:
    """The block's input, with FILL in the lanes that are not inside the tile."""
    found = prologue(x, norm, feature_map.load(x.pointer, tile, tiling, FILL))
    return masked(found, tile.inside, FILL) if x.HAS_PROLOGUE or tiling.PLANES > 1 else found


@triton.jit
def store_result(y_ptr: tl.tensor, y: tl.tensor, tail: Tail, tile: Tile, tiling: Tiling) -> None:
    if tail.HAS_SHORTCUT:
        y += feature_map.load(tail.shortcut, tile, tiling)
    feature_map.store(y_ptr, activate(y, "relu")[0] if tail.HAS_POST_ACT else y, tile, tiling)


@triton.jit
def input_gradient(da: tl.tensor, x: Source, norm: Norm, raw: tl.tensor) -> tl.tensor:
    """Back through the prologue."""
    if x.ACTIVATION != "":
        da = chain(da, prologue(x, norm, raw).derivative, x.IS_CLIPPED)
    if x.HAS_NORM:
        da *= norm.scale
    return da - (norm.dx_offset + raw * norm.dx_slope) if x.HAS_BATCH_TERMS else da


@triton.jit
def store_dx(dx_ptr: tl.tensor, da: tl.tensor, x: Source, tile: Tile, tiling: Tiling) -> None:
    """For an elementwise tile."""
    raw = feature_map.load(x.pointer, tile, tiling)
    dx = input_gradient(da, x, norm_of_tile(x, tile, tiling), raw)
    feature_map.store(dx_ptr, dx, tile, tiling)


def source(context: Context, for_dx: bool = False) -> Source:
    op = context.op
    has_batch_terms = for_dx and op.norm == "batch"
    names = ("norm_scale", "norm_shift", "norm_mean", "dx_offset", "dx_slope")
    used = names[: 5 if has_batch_terms else 3 if op.norm else 0]
    vectors = tuple(context.intermediate(name, context.channels) for name in used) or None
    flags = op.pre_act, op.pre_act in CLIPPED, bool(op.norm or op.pre_act)
    return Source(Buffer("x"), vectors, bool(op.norm), has_batch_terms, *flags)


def tail(context: Context) -> Tail:
    shortcut = context.input("shortcut")
    return Tail(shortcut, bool(shortcut), bool(context.op.post_act))
