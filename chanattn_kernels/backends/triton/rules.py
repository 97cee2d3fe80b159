"""The launch rule: the variant, the tiles and the splits, from shapes and the device's properties.

Nothing is tuned at run time. Tiles come from short lists, which bounds the number of compilations.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from triton import cdiv

THREADS = 128  # On NVIDIA cards. AMD's wavefronts make it 256, with half the work for each.
VECTOR_BYTES = 16
_CHANNEL_WIDTHS = (4, 8, 16, 32, 64, 128, 256)
_POSITION_WIDTHS = (1, 8, 16, 64, 256)
_SET_UP_STEPS = 1.5
_TOLERATED_WORK = 1.05

# staged:     one launch for each phase.
# reversed:   the same, with the map's second visit starting on the samples that L2 still holds.
# merged:     the excitation runs inside the launch that writes y or dx.
# per_sample: one program takes a sample through every stage.
# The last two pass data through global memory within a launch, so the rule does not choose them.
VARIANTS = ("staged", "reversed", "merged", "per_sample")


class Card(NamedTuple):
    processors: int
    cache_bytes: int


class Override(NamedTuple):
    variant: str | None = None
    programs_per_processor: int = 4


class Rule(NamedTuple):
    variant: str
    programs: int  # As many as keep the card busy.

    @property
    def chains(self) -> bool:
        return self.variant in ("merged", "per_sample")


class Tile(NamedTuple):
    rows: int
    columns: int


overridden = Override()


@contextlib.contextmanager
def override(variant: str | None = None, programs_per_processor: int = 4) -> Iterator[None]:
    """For sweeps. It holds for every thread, since autograd runs a GPU's backward on its own."""
    global overridden
    if variant is not None and variant not in VARIANTS:
        raise ValueError(f"variant must be None or one of {VARIANTS}; got {variant!r}")
    if programs_per_processor < 1:
        raise ValueError(f"programs_per_processor must be at least 1; got {programs_per_processor}")
    previous, overridden = overridden, Override(variant, programs_per_processor)
    try:
        yield
    finally:
        overridden = previous


def card_of(device: torch.device) -> Card:
    """Anything that is no GPU counts as an RTX A5000, so that the rules run without one."""
    if device.type != "cuda":
        return Card(64, 6 << 20)
    properties = torch.cuda.get_device_properties(device)
    return Card(properties.multi_processor_count, properties.L2_cache_size)


def choose(card: Card, map_bytes: int, settings: Override) -> Rule:
    """A map and its result that fit in the cache together gain nothing from the reverse walk."""
    variant = settings.variant or ("reversed" if 2 * map_bytes > card.cache_bytes else "staged")
    return Rule(variant, card.processors * settings.programs_per_processor)


def split_count(rule: Rule, strips: int, steps: int) -> int:
    """Programs for each strip. Readers add the splits up one by one, hence the square root."""
    if rule.variant == "per_sample":
        return 1
    return max(1, min(cdiv(rule.programs, strips), steps // 4, 2 * math.isqrt(steps)))


def strip_tile(channels: int, length: int, channels_last: bool, lanes: int, least: int) -> Tile:
    """The tile of channels × positions that is longest along memory, of those that waste little.

    That side is at least `least`, unless the map's is shorter. A program's set-up and its final
    reduction count as more steps.
    """
    along, widths = (channels, _CHANNEL_WIDTHS) if channels_last else (length, _POSITION_WIDTHS)
    fitting = next((width for width in widths if width >= along), widths[-1])
    work = {}
    for width in widths:
        if min(least, fitting) <= width <= min(fitting, lanes):
            tile = Tile(width, lanes // width) if channels_last else Tile(lanes // width, width)
            work[tile] = cdiv(channels, tile.rows) * (cdiv(length, tile.columns) + _SET_UP_STEPS)
    return [tile for tile in work if work[tile] <= _TOLERATED_WORK * min(work.values())][-1]
