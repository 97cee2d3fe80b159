"""What a kernel back end provides."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..call import Call
from ..layout import Strides

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]  # One for each input, or None where nobody asked for it.


class Upstream(NamedTuple):
    """What a backward starts from.

    An op that gives a feature map gets `dy`, and one that gives a vector gets `dvector`. A pool on
    its own may also get the `dy` and `outer_gate` of the scale that follows it, and then adds
    dy · gate to the gradient of x.

    With a `post_act`, a backward also gets its forward's `result`. It writes dy times that
    activation's derivative to `dsum`, which is also the shortcut's gradient. Both are like x.
    """

    dvector: Tensor | None
    dy: Tensor | None = None
    dy_strides: Strides | None = None  # Any, zeros included.
    outer_gate: Tensor | None = None  # (N, C), in the accumulation dtype.
    result: Tensor | None = None
    dsum: Tensor | None = None


class Kernels(Protocol):
    """The kernels for one `Call`.

    Every tensor is as the call describes it and in the call's order, though its address may be
    oddly aligned. Threads share the object, so it keeps nothing from one run to the next.
    """

    def forward(self, inputs: Tensors, result: Tensor, saved: Tensors) -> None:
        """Writes all of `result` and of `saved`, which is empty if no backward can follow.

        It also updates the inputs whose role says so.
        """

    def backward(
        self, inputs: Tensors, saved: Tensors, upstream: Upstream, gradients: Gradients
    ) -> None:
        """Writes the gradients and `dsum`, and nothing else that is passed in.

        `inputs` and `gradients` end before the call's first input that is not kept.
        """


class Backend(Protocol):
    """A package of kernels."""

    def obstacle(self, device: torch.device, dtype: torch.dtype) -> str | None:
        """Why the kernels cannot run on such a tensor, or None if they can."""

    def plan(self, call: Call) -> Kernels: ...
