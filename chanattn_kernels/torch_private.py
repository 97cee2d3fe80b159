"""Every private PyTorch name that the library uses. tests/test_torch_private.py pins each one."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

Function = TypeVar("Function", bound=Callable[..., object])


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode differentiation is running."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether a transform, `torch.jit.trace` or a dispatch mode needs to see each operator."""
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing() or is_transformed()


def is_real(tensor: object) -> bool:
    """Whether this is an ordinary tensor, and no subclass or stand-in."""
    return type(tensor) is Tensor or type(tensor) is nn.Parameter


def is_plain(tensor: Tensor) -> bool:
    """Whether this is an ordinary tensor, or a tracer's stand-in for one."""
    return type(tensor) in (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)


def is_in_backward() -> bool:
    """Whether the autograd engine is calling."""
    return torch._C._current_graph_task_id() != -1


def is_batched(gradient: Tensor) -> bool:
    """Whether the gradient comes from `torch.autograd.grad(..., is_grads_batched=True)`."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)


def holds_its_values(tensor: Tensor) -> bool:
    """Whether its elements lie in its own memory as they are: not negated, not implied zeros."""
    return (
        is_real(tensor)
        and tensor.layout is torch.strided
        and not (tensor.is_neg() or tensor._is_zerotensor())
    )


def teach_flop_counters(operator: object, formula: Callable[..., int]) -> None:
    """Gives each running `FlopCounterMode` a formula that takes the operator's own arguments.

    The public way must come before a counter is made, and would import Triton with this library.
    """
    for mode in _get_current_dispatch_mode_stack():
        if type(mode).__name__ == "_FlopCounterMode":
            mode.counter.flop_registry.setdefault(operator, formula)  # type: ignore[attr-defined]


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without its second-long import of the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which `torch.compile` in 2.11 would take to be always true."""
    return torch.compiler.is_exporting()
