"""Which back end a tensor gets."""

import contextlib
import functools
import importlib
import threading
import warnings
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from .. import checks, torch_private
from .interface import Backend

BACKENDS = ("triton", "cpp", "reference")
_DEVICE_BACKENDS = {"cuda": "triton", "cpu": "cpp"}


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None  # torch.compile 2.11 would not watch a class's default.


_choice = _Choice()
_open_choices: list[str] = []  # Of all threads.


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's ops on "triton", "cpp" or "reference". A backward follows its forward.

    An op raises `RuntimeError` if the chosen back end cannot take its input.
    """
    checks.choice("name", name, BACKENDS)
    previous, _choice.name = _choice.name, name
    _open_choices.append(name)
    try:
        yield
    finally:
        _choice.name = previous
        del _open_choices[len(_open_choices) - 1 - _open_choices[::-1].index(name)]


def backend_for(x: Tensor) -> str:
    """The name of the back end that x would get."""
    checks.tensor("x", x)
    return resolve(chosen(), x.device, x.dtype)


def chosen() -> str | None:
    """The name given to the enclosing `use_backend`, if any."""
    name = _choice.name
    if name is None and not torch.compiler.is_compiling() and _open_choices:
        # On a GPU, checkpointing repeats the forward on one of autograd's own threads.
        return _open_choices[-1] if torch_private.is_in_backward() else None
    return name


@torch_private.constant_when_compiled
def resolve(choice: str | None, device: torch.device, dtype: torch.dtype) -> str:
    """The chosen back end, or else the device's kernels, or else the reference with a warning."""
    if choice == "reference" or device.type == "meta":
        return "reference"
    name = choice or _DEVICE_BACKENDS.get(device.type)
    reason = _obstacle(name, device, dtype) if name else f"there are none for {device.type} devices"
    if name and reason is None:
        return name
    if choice:
        raise RuntimeError(f"the {choice} back end cannot take {dtype} on {device}: {reason}")
    _warn_once(f"chanattn_kernels is using plain PyTorch in place of its kernels: {reason}")
    return "reference"


def load(name: str) -> Backend:
    """Imported on first use, since Triton is slow to import and either may be missing."""
    return cast(Backend, importlib.import_module(f".{name}", __package__))


def _obstacle(name: str, device: torch.device, dtype: torch.dtype) -> str | None:
    try:
        backend = load(name)
    except ImportError as error:
        return f"the {name} back end cannot be imported ({error})"
    return backend.obstacle(device, dtype)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
