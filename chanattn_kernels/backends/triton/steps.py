"""A step is a stage with its arguments. Several steps can become one launch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .kernels.compose import MOST_POINTERS, ComposedSizes, Composition, Member, compose


class Buffer(NamedTuple):
    """One of a call's tensors by name, or with a dtype a region of such a tensor of bytes."""

    name: str
    dtype: torch.dtype | None = None
    start: int = 0
    stop: int = 0

    def view(self, tensor: Tensor) -> Tensor:
        return tensor if self.dtype is None else tensor[self.start : self.stop].view(self.dtype)


class Vector(NamedTuple):
    """Values for each sample, which may still be in several partial results."""

    buffer: Buffer
    parts: int = 1


class Step(NamedTuple):
    stage: Any
    buffers: tuple[Buffer | None, ...]
    sizes: Any
    form: Any
    tasks: int
    by_sample: bool = True  # Whether tasks go sample by sample, none needing another's sample.


# The steps of a phase are independent of each other. None is a step that nobody asked for.
Phase = list[Step | None]


def staged(phases: Sequence[Phase]) -> list[Step]:
    """One launch for each phase."""
    launches = []
    for phase in phases:
        steps = [step for step in phase if step]
        if len(steps) > 1:
            # Programs start in order, so the few long tasks over the whole batch go first.
            steps.sort(key=lambda step: step.by_sample)
            launches.append(_compose(steps, [step.tasks for step in steps], 0, 0))
        else:
            launches += steps
    return launches


def chained(phases: Sequence[Phase], batch: int, sharers: int) -> tuple[list[Step], list[Step]]:
    """One launch for all the steps that go by sample, and the launches for the others."""
    steps = [step for phase in phases for step in phase if step and step.by_sample]
    others = staged([[step for step in phase if step and not step.by_sample] for phase in phases])
    if len(steps) > 1:
        counts = [step.tasks // batch for step in steps]
        steps = [_compose(steps, counts, batch, min(sharers, counts[-1]))]
    return steps, others


def _compose(steps: list[Step], counts: list[int], batch: int, sharers: int) -> Step:
    buffers = list(dict.fromkeys(buffer for step in steps for buffer in step.buffers))
    form = Composition(
        stages=tuple(step.stage for step in steps),
        picks=tuple(tuple(map(buffers.index, step.buffers)) for step in steps),
        forms=tuple(step.form for step in steps),
        chained=sharers > 0,
    )
    members = tuple(
        Member(step.sizes, sum(counts[:index]), counts[index]) for index, step in enumerate(steps)
    )
    padded = (*buffers, *[None] * (MOST_POINTERS - len(buffers)))
    tasks = batch * sharers or sum(counts)
    return Step(compose, padded, ComposedSizes(members, sharers), form, tasks)
