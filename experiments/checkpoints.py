"""Checkpoints: written atomically, and resumed only by the run that wrote them."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from .data.tree import composed
from .divergence import all_finite
from .errors import ExperimentError
from .writing import write_whole

FORMAT_VERSION = 1
_REMEDY = "Choose another --out, or delete the checkpoint to start again."


def save(path: Path, state: dict[str, Any]) -> None:
    # Through memory, since torch.save turns a full disk into an error that names no cause.
    content = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **state}, content)
    write_whole({path: content.getvalue()})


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
    # Version 0.1.0 stored class names in either Unicode form.
    saved = state["settings"] | {"classes": list(map(composed, state["settings"]["classes"]))}
    changes = [
        f"{name} was {saved.get(name)!r} and is now {value!r}"
        for name, value in settings.items()
        if saved.get(name) != value
    ]
    if changes:
        raise ExperimentError(f"{path} has other settings: {'; '.join(changes)}. {_REMEDY}")
    if not all_finite(state["model"].values()):
        raise ExperimentError(f"{path} has NaN or infinite weights: its run diverged. {_REMEDY}")
    return state
