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

from .. import checks, recomputation, torch_private
from .interface import Backend

BACKENDS = ("triton", "cpp", "reference")
_DEVICE_BACKENDS = {"cuda": "triton", "cpu": "cpp"}


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None  # torch.compile 2.11 would not watch a class's default.
        self.outer_runs: list[torch_private.Run] = []  # The checkpoints around the `with` block.


_choice = _Choice()


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's ops on "triton", "cpp" or "reference". A backward follows its forward.

    An op raises `RuntimeError` if the chosen back end cannot take its input.
    """
    checks.choice("name", name, BACKENDS)
    previous = _choice.name, _choice.outer_runs
    _choice.name, _choice.outer_runs = name, _runs() if torch_private.may_be_checkpointed() else []
    try:
        yield
    finally:
        _choice.name, _choice.outer_runs = previous


def backend_for(x: Tensor) -> str:
    """The name of the back end that x would get."""
    checks.tensor("x", x)
    return resolve(chosen(), x.device, x.dtype)


def chosen() -> str | None:
    """The name given to the enclosing `use_backend`, if any. A recomputation gets its forward's."""
    if not torch_private.may_be_checkpointed():
        return _choice.name
    # A checkpoint around the `with` block opens it again, so it has nothing to remember.
    runs = [run for run in _runs() if run not in _choice.outer_runs]
    return recomputation.settle("backend", _choice.name, runs)


def _runs() -> list[torch_private.Run]:
    return torch_private.checkpoint_runs() + torch_private.reentrant_runs()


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
