"""Runs steps with as little Python as possible, since on a small map that is all the time taken."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

from . import runtime
from .kernels.compose import Composition
from .steps import Step

_Launch = tuple[int, Callable[..., Any], runtime.Loaded]  # Tasks, and how to pick arguments.
_compiling = threading.Lock()


class Launcher:
    """A list of steps, for calls whose tensors come in the order of `names`.

    Each step's arguments are picked out of one list: the call's addresses, then the constants.
    """

    def __init__(self, steps: Sequence[Step], names: Sequence[str], device: torch.device) -> None:
        self.steps, self.names = steps, list(names)
        self.device = device.index if device.type == "cuda" else None
        buffers = list(dict.fromkeys(b for step in steps for b in step.buffers if b))
        self.slots = sorted({self.names.index(buffer.name) for buffer in buffers})
        self.places = [(self.slots.index(self.names.index(b.name)), b.start) for b in buffers]
        self.constants = [None, *(value for step in steps for value in (step.sizes, step.form))]
        self.picks = []
        for index, step in enumerate(steps):
            none, sizes = len(buffers), len(buffers) + 1 + 2 * index
            pointers = [buffers.index(buffer) if buffer else none for buffer in step.buffers]
            self.picks.append(itemgetter(none, *pointers, sizes, sizes + 1))
        self.loaded: dict[Hashable, list[_Launch]] = {}

    def run(self, tensors: Sequence[Any]) -> None:
        """Launches on the tensors' device and its current stream, and does not wait."""
        active = driver.active
        device = active.get_current_device()
        if self.device is not None and device != self.device:
            active.set_current_device(self.device)
            try:
                self.run(tensors)
            finally:
                active.set_current_device(device)
            return

        bases = [tensors[slot].data_ptr() for slot in self.slots]
        key = (active, device, *[base & 15 for base in bases])
        launches = self.loaded.get(key) or self._load(key, tensors)
        values = [bases[slot] + start for slot, start in self.places] + self.constants
        stream = active.get_current_stream(device)
        if runtime.is_watched():
            for tasks, pick, loaded in launches:
                loaded.kernel[tasks, 1, 1](*pick(values), stream=stream)
        else:
            for tasks, pick, (run, function, metadata, _) in launches:
                run(tasks, 1, 1, stream, function, metadata, None, None, None, *pick(values))

    def _load(self, key: Hashable, tensors: Sequence[Any]) -> list[_Launch]:
        launches: list[_Launch] = []
        with _compiling:
            for step, pick in zip(self.steps, self.picks, strict=True):
                arguments = (
                    None,
                    *self._views(step, tensors),
                    _specimen(step.sizes),
                    _literal(step.form),
                )
                launches.append((step.tasks, pick, runtime.load(step.stage, arguments)))
        self.loaded[key] = launches
        return launches

    def _views(self, step: Step, tensors: Sequence[Any]) -> list[Tensor | None]:
        return [
            buffer.view(tensors[self.names.index(buffer.name)].detach()) if buffer else None
            for buffer in step.buffers
        ]


def _literal(form: Any) -> Any:
    """The form with constexpr fields. Triton's compiler does not wrap those of a plain object."""
    if isinstance(form, Composition):
        picks = tuple(tuple(map(tl.constexpr, pick)) for pick in form.picks)
        forms = tuple(tl.constexpr(_literal(member)) for member in form.forms)
        return dataclasses.replace(form, picks=picks, forms=forms)
    return type(form)(**{name: tl.constexpr(value) for name, value in vars(form).items()})


def _specimen(value: Any, name: str = "") -> Any:
    """Sizes to compile with, which have the types of the real ones and few of their properties.

    Triton compiles anew for each integer that equals 1 or is a multiple of 16. That pays only to
    drop the loop over partial results, and to widen the loads of a product.
    """
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            return type(value)(*map(_specimen, value, value._fields))
        return tuple(map(_specimen, value))
    if value >= 2**31:
        return 2**32 + 3
    if name == "parts" and value == 1:
        return 1
    return 16 if name == "inputs" and value % 16 == 0 else 3
