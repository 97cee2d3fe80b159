"""Hands a call to csrc, which reads its description once and trusts every address it is given."""

import torch
from torch import Tensor

from ...call import Call
from ..dct_tables import dct_tables
from ..interface import Gradients, Tensors, Upstream
from .extension import kernels


class CppKernels:
    """See `interface.Kernels`. The only tensor that this back end saves is "vectors"."""

    def __init__(self, call: Call) -> None:
        self.kernels = kernels.Kernels(call, dct_tables(call))

    def forward(self, inputs: Tensors, result: Tensor, saved: Tensors) -> None:
        self.kernels.forward(torch.get_num_threads(), inputs, saved[0] if saved else None, result)

    def backward(
        self, inputs: Tensors, saved: Tensors, upstream: Upstream, gradients: Gradients
    ) -> None:
        self.kernels.backward(
            torch.get_num_threads(),
            inputs,
            saved[0] if saved else None,
            gradients,
            upstream.dvector,
            upstream.dy,
            upstream.dy_strides,
            upstream.outer_gate,
            upstream.result,
            upstream.dsum,
        )
