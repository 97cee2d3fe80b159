"""Runs kernels with as little Python as possible: on a small input, that is all the time taken."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import Any, final

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

from . import runtime


@final
@dataclass(frozen=True)
class Buffer:
    """One of a call's tensors by name, from the element `start` on."""

    tensor: str
    start: int = 0


class Launch:
    """A kernel, its number of programs, and its arguments by name."""

    def __init__(self, kernel: Any, programs: int, /, **arguments: Any) -> None:
        self.kernel, self.programs, self.arguments = kernel, programs, arguments

    def bind(self, first_program: Any) -> tuple[Any, ...]:
        """The arguments in the kernel's order."""
        names = self.kernel.arg_names
        if set(names) - {"first_program"} != self.arguments.keys():
            raise TypeError(f"{self.kernel.__name__} takes {names}; got {list(self.arguments)}")
        given = {**self.arguments, "first_program": first_program}
        return tuple(_mark_constants(given[name], name) for name in names)


# Launches that need nothing from each other. None stands for work that nobody asked for.
Independent = list[Launch | None]


def side_by_side(launches: Independent) -> list[Launch]:
    """One launch, or none, for the work of all. Programs start in order: put long ones first.

    Only the first kernel may lack a `first_program`.
    """
    members = [launch for launch in launches if launch]
    if len(members) < 2:
        return members
    assert all("first_program" in each.kernel.arg_names for each in members[1:])
    bounds = tuple(accumulate((each.programs for each in members), initial=0))
    arguments = tuple(each.bind(start) for each, start in zip(members, bounds, strict=False))
    kernels = _Kernels(tuple(each.kernel for each in members))
    return [Launch(_side_by_side, bounds[-1], arguments=arguments, bounds=bounds, KERNELS=kernels)]


@dataclass(frozen=True, repr=False)
class _Kernels:
    members: tuple[Any, ...]

    def __repr__(self) -> str:
        """Triton's cache key. It has to change when the source of a member does."""
        return str([kernel.cache_key for kernel in self.members])


def _profiler_name(specialization: Any) -> str:
    kernels = specialization.constants["KERNELS"].value.members
    return "_and_".join(dict.fromkeys(kernel.__name__ for kernel in kernels))


@triton.jit(repr=_profiler_name)
def _side_by_side(arguments: tl.tuple, bounds: tl.tuple, KERNELS: tl.constexpr) -> None:
    program = tl.program_id(0)
    for i in tl.static_range(len(KERNELS.members)):
        if (program >= bounds[i]) & (program < bounds[i + 1]):
            KERNELS.members[i](*arguments[i])


class Launcher:
    """A list of launches, for calls whose tensors come in the order of `names`."""

    _compiling = threading.Lock()

    def __init__(
        self, launches: Sequence[Launch], names: Sequence[str], device: torch.device
    ) -> None:
        self.launches, self.names = launches, list(names)
        self.gpu = device.index if device.type == "cuda" else None
        self.arguments = tuple(launch.bind(tl.constexpr(0)) for launch in launches)
        self.used = sorted({self.names.index(each.tensor) for each in _buffers_in(self.arguments)})
        self.prepared: dict[tuple[int, ...], tuple[Callable[..., Any], list[Any]]] = {}

    def run(self, tensors: Sequence[Any]) -> None:
        """Launches on the tensors' GPU and its current stream, and does not wait."""
        active = driver.active
        device = active.get_current_device()
        if self.gpu is not None and self.gpu != device:
            # Unlike `set_device`, this makes no context on the GPU that it goes back to.
            with torch.cuda.device(self.gpu):
                return self.run(tensors)

        addresses = [tensors[index].data_ptr() for index in self.used]
        alignments = tuple([a & 15 for a in addresses]) if reduce(or_, addresses, 0) & 15 else ()
        fill, kernels = self.prepared.get(alignments) or self._prepare(alignments, tensors)
        stream, is_watched = active.get_current_stream(device), runtime.is_watched()
        launches = zip(fill(*addresses), kernels)  # noqa: B905 (the keyword costs host time)
        for arguments, (programs, run, function, metadata, kernel) in launches:
            if is_watched:
                kernel[programs, 1, 1](*arguments, stream=stream)
            else:
                run(programs, 1, 1, stream, function, metadata, None, None, None, *arguments)

    def _prepare(self, alignments: tuple[int, ...], tensors: Sequence[Any]) -> Any:
        """A function from the tensors' addresses to each launch's arguments, and the kernels."""
        named = dict(zip(self.names, tensors, strict=False))
        constants: dict[str, Any] = {}

        def expression(value: Any) -> str:
            if isinstance(value, Buffer):
                offset = value.start * named[value.tensor].itemsize
                return f"{value.tensor} + {offset}" if offset else value.tensor
            if _buffers_in(value):
                return f"({', '.join(map(expression, value))},)"
            constants[name := f"constant{len(constants)}"] = value
            return name

        parameters = ", ".join(self.names[index] for index in self.used)
        fill = eval(f"lambda {parameters}: {expression(self.arguments)}", constants)
        with self._compiling:
            kernels = [
                (launch.programs, *runtime.load(launch.kernel, _specimen(arguments, named)))
                for launch, arguments in zip(self.launches, self.arguments, strict=True)
            ]
        return self.prepared.setdefault(alignments, (fill, kernels))


def _map_members(function: Callable[[Any, str], Any], value: tuple[Any, ...]) -> tuple[Any, ...]:
    if hasattr(value, "_fields"):
        return type(value)(*map(function, value, value._fields))
    return tuple(function(member, "") for member in value)


def _mark_constants(value: Any, name: str) -> Any:
    if name.isupper() and not isinstance(value, tl.constexpr):
        return tl.constexpr(value)
    return _map_members(_mark_constants, value) if isinstance(value, tuple) else value


def _buffers_in(value: Any) -> list[Buffer]:
    if isinstance(value, tuple):
        return [buffer for member in value for buffer in _buffers_in(member)]
    return [value] if isinstance(value, Buffer) else []


def _specimen(value: Any, tensors: dict[str, Tensor]) -> Any:
    """An argument to compile with.

    Triton compiles anew for each integer that is 1 or a multiple of 16. These are neither, so that
    one kernel serves many sizes.
    """
    if isinstance(value, Buffer):
        tensor = tensors[value.tensor].detach()
        return tensor[value.start :] if value.start else tensor
    if isinstance(value, tuple):
        return _map_members(lambda member, _: _specimen(member, tensors), value)
    if isinstance(value, int):
        return 3 if value < 2**31 else 2**32 + 3
    return value
