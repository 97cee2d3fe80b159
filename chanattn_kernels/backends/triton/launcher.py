"""Runs kernels with as little Python as possible: on a small input, that is all the time taken."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import itemgetter, or_
from typing import Any, NamedTuple, final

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
    """One launch, or none, for the work of all. Programs start in order: put long ones first."""
    members = [launch for launch in launches if launch]
    if len(members) < 2:
        return members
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


class _Prepared(NamedTuple):
    """Each launch's arguments are picked from one list, which is built anew for each run.

    It starts with the buffers' addresses and the constants, and each picker appends one tuple.
    """

    addresses: list[tuple[int, int]]  # For each buffer, its tensor and its offset in bytes.
    constants: list[Any]
    pickers: list[Callable[[list[Any]], Any]]
    launches: list[tuple[int, int, runtime.Loaded]]  # Programs, place of the arguments, kernel.


class Launcher:
    """A list of launches, for calls whose tensors come in the order of `names`."""

    _compiling = threading.Lock()

    def __init__(
        self, launches: Sequence[Launch], names: Sequence[str], device: torch.device
    ) -> None:
        self.launches, self.names = launches, list(names)
        self.gpu = device.index if device.type == "cuda" else None
        self.arguments = [launch.bind(tl.constexpr(0)) for launch in launches]
        self.leaves = _leaves(tuple(self.arguments))
        self.buffers = list(dict.fromkeys(leaf for leaf in self.leaves if type(leaf) is Buffer))
        self.used = sorted({self.names.index(buffer.tensor) for buffer in self.buffers})
        self.prepared: dict[tuple[int, ...], _Prepared] = {}

    def run(self, tensors: Sequence[Any]) -> None:
        """Launches on the tensors' GPU and its current stream, and does not wait."""
        device = driver.active.get_current_device()
        if self.gpu is None or self.gpu == device:
            self._run_on(device, tensors)
        else:
            # Unlike `set_device`, this makes no context on the GPU that it goes back to.
            with torch.cuda.device(self.gpu):
                self._run_on(self.gpu, tensors)

    def _run_on(self, device: int, tensors: Sequence[Any]) -> None:
        bases = [tensors[index].data_ptr() for index in self.used]
        alignments = tuple([base & 15 for base in bases]) if reduce(or_, bases) & 15 else ()
        prepared = self.prepared.get(alignments) or self._prepare(alignments, tensors)
        values = [bases[index] + start for index, start in prepared.addresses] + prepared.constants
        for pick in prepared.pickers:
            values.append(pick(values))
        stream = driver.active.get_current_stream(device)
        if runtime.is_watched():
            for programs, place, loaded in prepared.launches:
                loaded.kernel[programs, 1, 1](*values[place], stream=stream)
        else:
            for programs, place, (run, function, metadata, _) in prepared.launches:
                run(programs, 1, 1, stream, function, metadata, None, None, None, *values[place])

    def _prepare(self, alignments: tuple[int, ...], tensors: Sequence[Any]) -> _Prepared:
        named = dict(zip(self.names, tensors, strict=False))
        leaves = [leaf for leaf in self.leaves if not isinstance(leaf, Buffer)]
        values: list[Any] = [*self.buffers, *leaves]
        pickers: list[Callable[[list[Any]], Any]] = []

        def place(value: Any) -> int:
            if isinstance(value, Buffer):
                return self.buffers.index(value)
            if not _holds_buffers(value):
                return next(index for index, leaf in enumerate(values) if leaf is value)
            pickers.append(itemgetter(*map(place, value)))
            return len(values) + len(pickers) - 1

        with self._compiling:
            launches = [
                (each.programs, place(bound), runtime.load(each.kernel, _specimen(bound, named)))
                for each, bound in zip(self.launches, self.arguments, strict=True)
            ]
        addresses = [
            (self.used.index(self.names.index(b.tensor)), b.start * named[b.tensor].itemsize)
            for b in self.buffers
        ]
        return self.prepared.setdefault(alignments, _Prepared(addresses, leaves, pickers, launches))


def _map_members(function: Callable[[Any, str], Any], value: tuple[Any, ...]) -> tuple[Any, ...]:
    if hasattr(value, "_fields"):
        return type(value)(*map(function, value, value._fields))
    return tuple(function(member, "") for member in value)


def _mark_constants(value: Any, name: str) -> Any:
    if name.isupper() and not isinstance(value, tl.constexpr):
        return tl.constexpr(value)
    return _map_members(_mark_constants, value) if isinstance(value, tuple) else value


def _holds_buffers(value: Any) -> bool:
    return any(map(_holds_buffers, value)) if isinstance(value, tuple) else type(value) is Buffer


def _leaves(value: Any) -> list[Any]:
    """The buffers, and the largest parts that hold none."""
    if isinstance(value, tuple) and _holds_buffers(value):
        return [leaf for member in value for leaf in _leaves(member)]
    return [value]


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
