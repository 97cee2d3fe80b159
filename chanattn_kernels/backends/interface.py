"""What a kernel back end provides."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..ops import Inputs, Op

Saved = Sequence[Tensor]
Gradients = Sequence[Tensor | None]
Scaled = tuple[Tensor, Tensor]  # dy, and the gate (N, C) in the accumulation dtype.


class Plan(Protocol):
    """One op, prepared for inputs of fixed shapes, strides, dtypes and device.

    The inputs are checked and not empty. x is dense in either layout; z and the weights are
    contiguous, and fp64 exactly when the leading input is. Pointers may be oddly aligned. A plan
    is shared between threads, so it keeps nothing from one call to the next.
    """

    def forward(self, inputs: Inputs, noise: Tensor | None, keep: bool) -> tuple[Tensor, Saved]:
        """The result, as `layout.empty_output` shapes it, and with `keep` what backward needs."""

    def backward(
        self,
        inputs: Inputs,
        noise: Tensor | None,
        saved: Saved,
        grad: Tensor,
        needs: Sequence[bool],
        scaled: Scaled | None = None,
    ) -> Gradients:
        """For each input, its gradient laid out like it, or None where `needs` is false.

        A vector `grad` is contiguous. A map (`grad` or dy) has the dtype of x and any strides that
        `layout.flat_strides` can describe, zeros included. `scaled` comes only with a pool on its
        own, and adds dy · gate to the gradient of x. Nothing that is passed in is modified.
        """


class Backend(Protocol):
    """A module of kernels."""

    def obstacle(self, device: torch.device, dtype: torch.dtype) -> str | None:
        """Why the kernels cannot run on such a tensor, or None if they can."""

    def plan(self, op: Op, inputs: Inputs) -> Plan:
        """Reads only the inputs' shapes, strides, dtypes and device."""

    def empty_saved(self, op: Op, inputs: Inputs) -> Saved:
        """Unwritten tensors like those that forward keeps. The inputs' sizes may be symbolic."""
