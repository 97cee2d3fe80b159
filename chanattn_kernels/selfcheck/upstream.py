"""The upstream gradients that the accuracy rule differentiates with. The same on every call."""

import torch
from torch import Tensor

KEPT_SHARE = 0.25  # With far fewer, the pooling term of a large plane would underflow in fp16.
_ALIGNMENT = 16  # Triton compiles anew for an address that is no multiple of 16 bytes.


def random_like(output: Tensor) -> Tensor:
    values = torch.randn(output.shape, generator=torch.Generator().manual_seed(3))
    return torch.empty_like(output).copy_(values)


def thinned(grad: Tensor) -> Tensor:
    """Zero at most elements. It has the strides and alignment of `grad`, so gets its kernels."""
    grad = grad.detach().resolve_neg()
    span = 1 + sum((size - 1) * step for size, step in zip(grad.shape, grad.stride(), strict=True))
    memory = grad.as_strided((span,), (1,))
    offset = int(grad.storage_offset()) % _ALIGNMENT
    result = grad.new_empty(offset + span)[offset:]
    result.copy_(torch.where(_chosen(memory, KEPT_SHARE, 0), memory, 0))
    return result.as_strided(grad.shape, grad.stride())


def with_flipped_signs(grad: Tensor, seed: int) -> Tensor:
    return torch.where(_chosen(grad, 0.5, seed), grad, -grad)


def _chosen(tensor: Tensor, share: float, seed: int) -> Tensor:
    draws = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(seed))
    return (draws < share).to(tensor.device)
