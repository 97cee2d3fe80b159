"""Moves one instance to a subclass whose `forward` runs a fused program, and back.

Parameters, hooks and `state_dict` keys stay as they are. A `forward` bound to the instance would be
simpler, but a replica would run the original's weights.
"""

import functools
import warnings
from types import FunctionType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .. import checks, module_private, recomputation, torch_private
from .analysis import analyse
from .program import Program, write_program

_STATE = "chanattn_programs"
_MOST_PROGRAMS = 16  # Beyond that, a module's state changes too often for reading to pay.


class Programs:
    """One for each state that a module has been called in. A copy starts with none."""

    def __init__(self, fuses_norms: bool = True, blocks: int = 1) -> None:
        self.fuses_norms, self.blocks = fuses_norms, blocks
        self.known: list[Program] = []

    def __reduce__(self) -> Any:
        return Programs, (self.fuses_norms, self.blocks)

    def find(self, module: nn.Module, stock: type, args: Any, kwargs: Any) -> Program | None:
        for program in self.known:
            if program.holds(module, args, kwargs):
                return program
        if len(self.known) >= _MOST_PROGRAMS:
            return None
        reading, sites = analyse(module, stock, args, kwargs, self.fuses_norms)
        program = write_program(reading.graph, sites, stock.__name__)
        reading.graph.values.clear()
        self.known.append(program)
        return program


class Accelerated(nn.Module):
    """The first base of every accelerated module. The second is its stock class."""

    chanattn_stock: ClassVar[type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The class is made at run time, so a pickle cannot name it.
        if Accelerated not in type(self).__bases__:
            return super().__reduce_ex__(protocol)
        return blank_block, (self.chanattn_stock,), self.__getstate__()

    def __prepare_scriptable__(self) -> nn.Module:
        warnings.warn(
            "torch.jit.script cannot call the fused kernels, so it has undone accelerate(model)",
            stacklevel=2,
        )
        swap_out(self)
        return self


def stock_class(module: nn.Module) -> Any:
    return module.chanattn_stock if isinstance(module, Accelerated) else type(module)


def swap_in(module: nn.Module, fuses_norms: bool, blocks: int) -> None:
    """`blocks` is the number of the report's blocks that are fused through this module."""
    if not isinstance(module, Accelerated):
        module.__class__ = _accelerated_class(stock_class(module))
    vars(module)[_STATE] = Programs(fuses_norms, blocks)


def swap_out(module: nn.Module) -> int:
    """Returns the `blocks` of its `swap_in`."""
    module.__class__ = _without_acceleration(type(module))
    return vars(module).pop(_STATE, Programs()).blocks


def blank_block(stock: type, _fingerprint: str = "") -> nn.Module:
    """For pickles, which name this function. Those of format 1 give a fingerprint too."""
    return object.__new__(_accelerated_class(stock))


def _choose(module: nn.Module, stock: type, args: Any, kwargs: Any) -> Any:
    """The function to run in place of the stock forward, or None."""
    run = None
    if _may_fuse(module, args):
        state = module.__dict__
        programs = state.get(_STATE) or state.setdefault(_STATE, Programs())
        program = programs.find(module, stock, args, kwargs)
        run = program and program.run
    if torch_private.may_be_checkpointed():
        # A reentrant checkpoint builds its graph when it recomputes, so any path suits it.
        run = recomputation.settle(module, run, torch_private.checkpoint_runs())
    return run


def _may_fuse(module: nn.Module, args: tuple[Any, ...]) -> bool:
    """Whatever records or watches the operators gets the stock ones."""
    return not (
        torch_private.has_modes()
        or torch_private.is_intercepted()
        or checks.is_symbolic(*args)
        or module_private.has_global_hooks()
        or module_private.has_legacy_backward_hook(module)
        or any(isinstance(arg, Tensor) and not torch_private.is_real(arg) for arg in args)
    )


@functools.cache
def _accelerated_class(stock: Any) -> type[nn.Module]:
    def template(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # The compiler fuses these steps itself, and keeps less when it sees all of them.
        if not torch.compiler.is_compiling() and (run := _choose(self, stock, args, kwargs)):
            return run(self, args, kwargs)
        return stock.forward(self, *args, **kwargs)

    # The compiler limits the variants of each code object, so each class gets its own.
    forward: Any = FunctionType(
        template.__code__.replace(), globals(), closure=template.__closure__
    )
    functools.update_wrapper(forward, stock.forward)  # Tracers read the signature.
    forward.chanattn_stock = stock
    namespace = {"__module__": __name__, "forward": forward, "chanattn_stock": stock}
    # The name stays, since libraries choose what to shard or initialise by it.
    return type(stock)(stock.__name__, (Accelerated, stock), namespace)


def _without_acceleration(cls: Any) -> Any:
    if not issubclass(cls, Accelerated):
        return cls
    if Accelerated in cls.__bases__:
        return cls.chanattn_stock
    # FSDP or a parametrization has put a class of its own on top of ours.
    bases = tuple(_without_acceleration(base) for base in cls.__bases__)
    return type(cls)(cls.__name__, bases, dict(vars(cls)))
