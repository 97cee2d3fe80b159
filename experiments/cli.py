"""The commands `train` and `table`."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import torch

from chanattn_kernels import backend_for, use_backend

from . import arguments, processes
from .errors import ExperimentError
from .planning import plan_run
from .recipes import Recipe
from .settings import PRECISIONS, Attention, Machine
from .tables import run_table
from .training import summary, train


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments.parse(argv)
    try:
        if args.device == "cuda" and not torch.cuda.is_available():
            raise ExperimentError("--device is cuda, but PyTorch finds no GPU")
        device_type = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
        with processes.joined(device_type) as device:
            _run_command(args, _machine(args, device))
    except (ExperimentError, OSError) as error:
        sys.exit(f"error: {error}")
    except (MemoryError, RuntimeError) as error:
        # PyTorch's CPU allocator raises a plain RuntimeError.
        on_cpu = "DefaultCPUAllocator" in str(error)
        if not (on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        sys.exit(f"error: out of memory; lower --image-size or --batch-size. {error}")


def _run_command(args: argparse.Namespace, machine: Machine) -> None:
    backend, changes = _backend(args.backend, machine), _given(args, Recipe)
    machine.out.mkdir(parents=True, exist_ok=True)  # Fails now, not after the first epoch.
    if args.command == "table":
        run_table(args.name, args.seeds, backend, changes, machine)
    else:
        attention = Attention(**_given(args, Attention))
        run = plan_run(args.network, attention, args.recipe, changes, backend, args.seed)
        processes.say(f"result: {summary(train(run, machine)['history'][-1])}")


def _given(args: argparse.Namespace, kind: type) -> dict[str, Any]:
    """The options that were given for the fields of a dataclass."""
    values = {field.name: getattr(args, field.name, None) for field in fields(kind)}
    return {name: value for name, value in values.items() if value is not None}


def _machine(args: argparse.Namespace, device: torch.device) -> Machine:
    defaults: dict[str, Any] = {"precision": "fp32", "channels_last": False, "workers": 0}
    if device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        defaults = {"precision": precision, "channels_last": True, "workers": 4}
    chosen = defaults | _given(args, Machine)
    chosen["device"] = device
    return Machine(**chosen)


def _backend(choice: str | None, machine: Machine) -> str:
    """The back end that will really run, so that no result is filed under the wrong one."""
    sample = torch.empty(0, device=machine.device, dtype=PRECISIONS[machine.precision])
    if choice is None:
        return backend_for(sample)
    try:
        with use_backend(choice):
            return backend_for(sample)
    except RuntimeError as error:
        raise ExperimentError(str(error)) from error
