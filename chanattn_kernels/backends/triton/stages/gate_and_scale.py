"""The scale as an epilogue to an excitation's last layer, which saves a launch.

Each program computes the gates of one block of a sample's channels, and then scales their planes.
Where several programs share those planes, each computes the gates for itself.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from .. import feature_map, neighbours
from ..arithmetic import load_wide, round_down
from ..context import Context
from ..launcher import Buffer, Independent
from ..tiling import channel_rows, vector_width
from . import channel_scale

_CHANNELS = 32
# So many take a GPU less time than a launch does.
_FEW_PRODUCTS, _FEW_ELEMENTS = 2**22, 2**18


class Scale(NamedTuple):
    result: Any = None
    x: Any = None  # A `Source`, a `Tail` and a `Tiling`, where it exists.
    tail: Any = None
    tiling: Any = None
    branch_scale: Any = None
    splits: int = 1
    HAS_BRANCH_SCALE: bool = False
    EXISTS: bool = False

    @property
    def tile(self) -> tuple[int, int] | None:
        """The samples and channels that the layer has to take in one program."""
        return (1, _CHANNELS) if self.EXISTS else None


@triton.jit
def tile_and_split(program: tl.tensor, scale: Scale) -> tuple:
    """The layer's tile, and which of its programs this is. Only the first stores the gates."""
    if scale.EXISTS:
        tile, split = program // scale.splits, program % scale.splits
    else:
        tile, split = program, program * 0
    return tile, split


@triton.jit
def scale_planes(
    scale: Scale,
    split: tl.tensor,
    gate: tl.tensor,
    sample: tl.tensor,
    group: tl.tensor,
    member: tl.tensor,
    width: tl.tensor,
) -> None:
    """`gate` is a row, for these members of a group of `width` channels."""
    if scale.EXISTS:
        width = round_down(width, scale.tiling.VECTOR if scale.tiling.CHANNELS_LAST else 1)
        channel = (group * width + member.trans()).to(scale.tiling.INDEX_DTYPE)
        mask = member.trans() < width
        block = feature_map.ChannelBlock(sample, split, channel, mask, channel, channel)
        norm, gate = neighbours.norm_at(scale.x, channel, mask), gate.trans()
        if scale.HAS_BRANCH_SCALE:
            gate *= load_wide(scale.branch_scale + sample, True)
        for step in range(split, scale.tiling.steps, scale.tiling.splits):
            tile = feature_map.reduction_tile(block, step, scale.tiling)
            raw = feature_map.load(scale.x.pointer, tile, scale.tiling)
            a = neighbours.prologue(scale.x, norm, raw)
            neighbours.store_result(scale.result, a.value * gate, scale.tail, tile, scale.tiling)


def plan(context: Context, width: int, terms: int) -> tuple[Scale, Independent]:
    """The epilogue, or else the scale's own launch, for gates that each sum so many terms.

    `width` is that of the layer's groups.
    """
    if not context.op.scale:
        return Scale(), []
    positions, vector = math.prod(context.call.plane), vector_width(context)
    planes = context.batch * context.channels
    # A vector that two programs would share has to be taken element by element.
    is_aligned = (width if context.call.channels_last else positions) % vector == 0
    tiling = channel_rows(context, _CHANNELS, vector if is_aligned else 1)
    repeated = terms * tiling.splits
    has_few_products = repeated <= positions // 8 or repeated * planes <= _FEW_PRODUCTS
    # Beyond the size of L2, a launch counts for less than the order of the samples does.
    is_small = not context.rule.is_reversed if is_aligned else planes * positions <= _FEW_ELEMENTS
    if not (has_few_products and is_small):
        return Scale(), [channel_scale.forward(context)]
    x, branch_scale = neighbours.source(context), context.input("branch_scale")
    tensors = Buffer("result"), x, neighbours.tail(context), tiling, branch_scale
    return Scale(*tensors, tiling.splits, bool(branch_scale), EXISTS=True), []
