"""Several stages in one launch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
import triton.language as tl

from .arithmetic import own_task

MOST_POINTERS = 24


class Member(NamedTuple):
    """A stage's own sizes, and its tasks: those of the launch, or in a chain those of a sample."""

    sizes: Any
    first: int
    tasks: int


class ComposedSizes(NamedTuple):
    members: tuple[Member, ...]
    sharers: int  # Programs for each sample of a chain.


@dataclass(frozen=True, repr=False)
class Composition:
    stages: tuple[Any, ...]
    picks: tuple[tuple[int, ...], ...]  # For each stage, its places among the launch's pointers.
    forms: tuple[Any, ...]
    chained: bool

    def __repr__(self) -> str:
        """Triton's cache key. It has to change when the source of a stage does."""
        sources = [stage.cache_key for stage in self.stages]
        return f"Composition({sources}, {self.picks}, {self.forms}, {self.chained})"


def _name(specialization: Any) -> str:
    """What a profiler shows."""
    form = specialization.constants["form"]
    names = dict.fromkeys(stage.__name__ for stage in form.stages)
    return ("_then_" if form.chained else "_and_").join(names)


# fmt: off
@triton.jit(repr=_name)
def compose(
    task: tl.tensor,
    p0: tl.tensor, p1: tl.tensor, p2: tl.tensor, p3: tl.tensor, p4: tl.tensor, p5: tl.tensor,
    p6: tl.tensor, p7: tl.tensor, p8: tl.tensor, p9: tl.tensor, p10: tl.tensor, p11: tl.tensor,
    p12: tl.tensor, p13: tl.tensor, p14: tl.tensor, p15: tl.tensor, p16: tl.tensor, p17: tl.tensor,
    p18: tl.tensor, p19: tl.tensor, p20: tl.tensor, p21: tl.tensor, p22: tl.tensor, p23: tl.tensor,
    sizes: ComposedSizes,
    form: tl.constexpr,
) -> None:
    """Side by side, each program does one task of one stage, and the stages are independent.

    In a chain, a program does all of one sample's tasks, stage after stage, and reads what it wrote
    to global memory. Where several programs share a sample they repeat the earlier stages, with
    identical results, and divide the last.
    """
    _dispatch(
        own_task(task),
        (
            p0, p1, p2, p3, p4, p5, p6, p7, p8, p9, p10, p11,
            p12, p13, p14, p15, p16, p17, p18, p19, p20, p21, p22, p23,
        ),
        sizes,
        form,
    )
# fmt: on


@triton.jit
def _dispatch(
    program: tl.tensor, pointers: tl.tuple, sizes: ComposedSizes, form: tl.constexpr
) -> None:
    """Tuples that hold None compile only as arguments, so `pointers` is never assigned."""
    for index in tl.static_range(len(form.stages)):
        first, count = sizes.members[index].first, sizes.members[index].tasks
        if form.chained:
            start = program // sizes.sharers * count
            skip = program % sizes.sharers if index == len(form.stages) - 1 else 0
            step = sizes.sharers if index == len(form.stages) - 1 else 1
            for own in range(skip, count, step):
                _run(start + own, pointers, sizes.members[index].sizes, form, index)
            tl.debug_barrier()
        elif (program >= first) & (program < first + count):
            _run(program - first, pointers, sizes.members[index].sizes, form, index)


@triton.jit
def _run(
    task: tl.tensor, pointers: tl.tuple, sizes: tl.tuple, form: tl.constexpr, index: tl.constexpr
) -> None:
    form.stages[index](
        task, *[pointers[pick] for pick in tl.tuple(form.picks[index])], sizes, form.forms[index]
    )
