"""The passes that write a map: y = x · gate, and dx = dy · gate + the pool's gradient."""

import triton
import triton.language as tl

from .arithmetic import from_bits
from .map_tiles import MapSizes, dct_weight
from .patches import Patch, find_patch, read_by_channel, read_patch, read_upstream, write_patch


@triton.jit
def scaled(
    source: tl.tensor, gate: tl.tensor, patch: Patch, sizes: MapSizes, form: tl.constexpr
) -> tl.tensor:
    return read_upstream(source, patch, sizes, form) * read_by_channel(gate, patch, sizes, form)


@triton.jit
def scale(
    task: tl.tensor,
    result: tl.tensor,
    source: tl.tensor,
    gate: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> None:
    """`source` is x, or dy where no pool adds to the gradient."""
    patch = find_patch(task, sizes, form)
    write_patch(result, scaled(source, gate, patch, sizes, form), patch, sizes, form)


@triton.jit
def map_gradient(
    task: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    gate: tl.tensor,
    dz: tl.tensor,
    z: tl.tensor,
    tie_shares: tl.tensor,
    remainders: tl.tensor,
    x: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> None:
    """Shares of 0 are multiplied, not selected, so that NaN spreads as it does in the reference."""
    patch = find_patch(task, sizes, form)
    rows: tl.constexpr = 2 if form.pool == "avg_max" or form.pool == "moments" else 1
    result = read_by_channel(dz, patch, sizes, form, 0, rows)
    if form.pool == "energy":
        result *= 2.0 * read_patch(x, patch, sizes, form)
    elif form.pool == "dct":
        result *= dct_weight(down, across, patch.channel, patch.position, patch.mask, sizes)
    elif form.pool != "max":
        result *= from_bits(sizes.share, form.dtype)

    if form.pool == "moments":
        factor = 2.0 / tl.maximum(sizes.positions - 1, 1).to(form.dtype)
        factor *= read_by_channel(dz, patch, sizes, form, 1, 2)
        deviation = read_patch(x, patch, sizes, form) - read_by_channel(z, patch, sizes, form, 0, 2)
        deviation -= read_by_channel(remainders, patch, sizes, form)
        result += factor * deviation + factor * 0.0  # The path through the mean: Σ deviations is 0.
    elif form.pool == "max" or form.pool == "avg_max":
        peak = read_by_channel(z, patch, sizes, form, rows - 1, rows)
        each = read_by_channel(dz, patch, sizes, form, rows - 1, rows)
        each *= read_by_channel(tie_shares, patch, sizes, form)
        each *= tl.where(read_patch(x, patch, sizes, form) == peak, 1.0, 0.0)
        result = result + each if form.pool == "avg_max" else each

    if dy is not None:
        result += scaled(dy, gate, patch, sizes, form)
    write_patch(dx, result, patch, sizes, form)
