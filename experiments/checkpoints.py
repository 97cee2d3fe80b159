"""Checkpoints: written atomically, and resumed only by the run that wrote them."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

from .errors import ExperimentError

FORMAT_VERSION = 1
_REMEDY = "Choose another --out, or delete the checkpoint to start again."


def save(path: Path, state: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def load(path: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The saved state, if there is one. It must have been trained with these settings."""
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
        raise ExperimentError(f"{path} is damaged or is no checkpoint. {_REMEDY}") from error
    version = state.get("format_version") if isinstance(state, dict) else None
    if version != FORMAT_VERSION:
        raise ExperimentError(
            f"{path} has format version {version}; this code reads {FORMAT_VERSION}. {_REMEDY}"
        )
    changes = [
        f"{name} was {state['settings'].get(name)!r} and is now {value!r}"
        for name, value in settings.items()
        if state["settings"].get(name) != value
    ]
    if changes:
        raise ExperimentError(f"{path} has other settings: {'; '.join(changes)}. {_REMEDY}")
    return state
