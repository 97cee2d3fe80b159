"""Every private PyTorch name that the library uses. tests/test_torch_private.py pins each one."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction
from torch.utils import _pytree
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

Function = TypeVar("Function", bound=Callable[..., object])

tree_leaves = _pytree.tree_leaves
assertion = torch._assert
log_api_usage = torch._C._log_api_usage_once


def is_rank_check(function: Callable[..., object]) -> bool:
    """Whether this is a BatchNorm's test of its input's rank, which does nothing else."""
    norms = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
    home = getattr(function, "__globals__", {}).get("__name__")
    return home == nn.BatchNorm2d.__module__ and any(function is c._check_input_dim for c in norms)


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


def matcher(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """A test, in one C call, that distinct tensors are like these in all but their storage.

    It compares types, shapes, strides, dtypes, devices and view bits.
    """
    shapes, strides = [list(t.shape) for t in tensors], [list(t.stride()) for t in tensors]
    guards: Any = torch._C._dynamo.guards
    return guards.TensorGuards(
        *tensors, dynamic_dims_sizes=shapes, dynamic_dims_strides=strides
    ).check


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


def has_modes() -> bool:
    """Whether a function mode or a dispatch mode sees each operator. A default device does not."""
    for index in range(torch._C._len_torch_function_stack()):
        if type(torch._C._get_function_stack_at(index)) is not DeviceContext:
            return True
    # torch.compile does not start under a dispatch mode.
    return not torch.compiler.is_dynamo_compiling() and torch._C._len_torch_dispatch_stack() > 0


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Suspends all function modes and dispatch modes, the default device included."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Run(NamedTuple):
    """One run of a checkpointed function. Both objects take attributes."""

    checkpoint: Any  # The same object in the forward and in every recomputation.
    recomputation: Any  # None in the forward.


_top_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def may_be_checkpointed() -> bool:
    """A quick test that is true wherever one of the next two functions finds a run."""
    return not torch.compiler.is_dynamo_compiling() and (
        _top_hooks(False) is not None or is_in_backward() or not torch._C._is_fwd_grad_enabled()
    )


def checkpoint_runs() -> list[Run]:
    """The non-reentrant checkpoints around the caller, from the innermost to a recomputation."""
    runs, lifted = [], []
    try:
        while hooks := _top_hooks(False):
            name = getattr(hooks[0], "__qualname__", "")
            if name == "_recomputation_hook.__init__.<locals>.pack_hook":
                runs.append(Run(_closed_over(hooks[0], "target_frame_ref")(), hooks[0]))
                break
            if name == "_checkpoint_hook.__init__.<locals>.pack_hook":
                runs.append(Run(_closed_over(hooks[0], "frame"), None))
            torch._C._autograd._pop_saved_tensors_default_hooks()  # Only the top can be read.
            lifted.append(hooks)
    finally:
        for hooks in reversed(lifted):
            torch._C._autograd._push_saved_tensors_default_hooks(*hooks)
    return runs


def reentrant_runs() -> list[Run]:
    """The autograd Functions around the caller. A reentrant checkpoint is one, whoever wrote it."""
    runs = []
    # A Function's forward turns forward-mode differentiation off, as inference mode does.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            code = frame.f_code
            if code.co_name == "forward" and code.co_argcount and code.co_varnames[0] != "self":
                context = frame.f_locals.get(code.co_varnames[0])
                if isinstance(context, BackwardCFunction):
                    runs.append(Run(context, None))
    node = torch._C._current_autograd_node()
    return [*runs, Run(node, node)] if isinstance(node, BackwardCFunction) else runs


def _closed_over(function: Any, name: str) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
