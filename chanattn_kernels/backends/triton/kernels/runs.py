"""Wide loads of a stretch of one row of a channels-first plane, which may start anywhere.

Each lane loads the aligned vectors that cover its stretch, and shifts them into place in registers.
That is done on 32-bit words, which halves the work for 16-bit maps.
"""

import triton
import triton.language as tl

from .arithmetic import INFINITY, is_below, round_down
from .map_tiles import MapSizes


@triton.jit
def read_run(
    x: tl.tensor,
    channel: tl.tensor,
    row: tl.tensor,
    left: tl.tensor,
    mask: tl.tensor,
    sizes: MapSizes,
    form: tl.constexpr,
) -> tuple:
    """The `3 * form.run` elements from column `left` on, in fp32, with −∞ for padding."""
    per_word: tl.constexpr = form.vector // 4
    row_start = channel * sizes.positions + row * sizes.width
    start = round_down(row_start + left, form.vector)
    lead = (row_start + left - start).to(tl.int32)
    mask &= is_below(row, sizes.height)
    words: tl.tuple = ()
    for index in tl.static_range((3 * form.run + 2 * form.vector - 2) // form.vector):
        at = start + index * form.vector
        overlaps = mask & (at < row_start + sizes.width)
        if index == 0:
            overlaps &= at + form.vector > row_start
        pointer = x + at[:, :, None] + tl.arange(0, form.vector)[None, None, :]
        words += _as_words(tl.load(pointer, overlaps[:, :, None], -INFINITY), form)
    words = _drop(words, 2, (lead & 2 * per_word) != 0)
    words = _drop(words, 1, (lead & per_word) != 0)

    values: tl.tuple = ()
    for index in tl.static_range(3 * form.run):
        if per_word == 1:
            value = words[index].to(tl.float32, bitcast=True)
        else:
            pair = words[index // 2].to(tl.uint64)
            if index // 2 + 1 < len(words):
                pair |= words[index // 2 + 1].to(tl.uint64) << 32
            word = (pair >> ((lead & 1) * 16).to(tl.uint64)).to(tl.uint32)
            half = (word >> index % 2 * 16).to(tl.uint16)
            value = half.to(x.dtype.element_ty, bitcast=True).to(tl.float32)
        inside = left >= 0 if index == 0 else left < sizes.width - index
        values += (tl.where(inside, value, -INFINITY),)
    return values


@triton.jit
def _as_words(vector: tl.tensor, form: tl.constexpr) -> tuple:
    if form.vector == 4:
        words = vector.to(tl.uint32, bitcast=True)
    else:
        halves = vector.to(tl.uint16, bitcast=True).reshape(form.rows, form.columns, 4, 2)
        low, high = tl.split(halves)
        words = low.to(tl.uint32) | high.to(tl.uint32) << 16
    even, odd = tl.split(words.reshape(form.rows, form.columns, 2, 2))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def _drop(words: tl.tuple, count: tl.constexpr, drops: tl.tensor) -> tuple:
    """Without its first `count` words in the lanes that `drops` marks, else without its last."""
    kept: tl.tuple = ()
    for index in tl.static_range(len(words) - count):
        kept += (tl.where(drops, words[index + count], words[index]),)
    return kept
