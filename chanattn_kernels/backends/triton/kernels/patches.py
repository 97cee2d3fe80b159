"""How a pass that writes a map divides it: into flat runs of vectors, which any shape fills."""

from typing import NamedTuple

import triton
import triton.language as tl

from .arithmetic import divide, read, round_down
from .map_tiles import MapSizes, channel_count, read_dy, sample_and_task, sample_size


class Patch(NamedTuple):
    """Rows are vectors and columns their elements. The compiler drops the fields nobody reads."""

    sample: tl.tensor
    start: tl.tensor  # Of each vector, within the sample.
    offset: tl.tensor
    mask: tl.tensor
    channel: tl.tensor
    position: tl.tensor


@triton.jit
def find_patch(task: tl.tensor, sizes: MapSizes, form: tl.constexpr) -> Patch:
    sample, rest = sample_and_task(task, sizes)
    start = (rest.to(form.index) * form.rows + tl.arange(0, form.rows)[:, None]) * form.columns
    lane = tl.arange(0, form.columns)[None, :]
    if form.channels_last:
        position, first = divide(start, sizes.channels, sizes.by_channels)
        channel = round_down(first, form.vector) + lane
    elif form.planes > 1:
        channel, position = divide(start + lane, sizes.positions, sizes.by_positions)
    else:
        channel, first = divide(start, sizes.positions, sizes.by_positions)
        position = first + lane
    return Patch(sample, start, start + lane, start < sample_size(sizes, form), channel, position)


@triton.jit
def read_patch(x: tl.tensor, patch: Patch, sizes: MapSizes, form: tl.constexpr) -> tl.tensor:
    return read(x + patch.sample * sample_size(sizes, form) + patch.offset, patch.mask)


@triton.jit
def write_patch(
    result: tl.tensor, value: tl.tensor, patch: Patch, sizes: MapSizes, form: tl.constexpr
) -> None:
    tl.store(result + patch.sample * sample_size(sizes, form) + patch.offset, value, patch.mask)


@triton.jit
def read_upstream(dy: tl.tensor, patch: Patch, sizes: MapSizes, form: tl.constexpr) -> tl.tensor:
    sample, _, offset, mask, channel, position = patch
    return read_dy(dy, sample, offset, mask, channel, position, mask, sizes, form)


@triton.jit
def read_by_channel(
    vector: tl.tensor,
    patch: Patch,
    sizes: MapSizes,
    form: tl.constexpr,
    row: tl.constexpr = 0,
    rows: tl.constexpr = 1,
) -> tl.tensor:
    """For each element, its channel's value in one row of a tensor (N, rows, C)."""
    vector += (patch.sample * rows + row) * channel_count(sizes, form)
    if form.planes == 1:
        value = read(vector + patch.channel, patch.mask)
    else:
        # One load for each plane that a vector touches is cheaper than one for each element.
        channel, first = divide(patch.start, sizes.positions, sizes.by_positions)
        value = read(vector + channel, patch.mask)
        for later in tl.static_range(1, form.planes):
            begins = later * sizes.positions - first
            following = read(vector + channel + later, patch.mask & (begins < form.columns))
            value = tl.where(tl.arange(0, form.columns)[None, :] >= begins, following, value)
    return value
