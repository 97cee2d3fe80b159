"""Result files: one JSON object for each line, the first of which describes the machine."""

import datetime
import importlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import machine

Row = dict[str, Any]


class Results(NamedTuple):
    about: Row
    rows: list[Row]


def write(path: Path, device: torch.device, settings: Row, rows: Iterable[Row]) -> None:
    """Rows go to a file beside `path` as they come, which replaces it only once all are in."""
    about: Row = {
        **machine.describe(device),
        "date": datetime.date.today().isoformat(),
        **settings,
    }
    if about.get("back end") == "triton":
        # Asked of the module, since Triton is also distributed as triton-windows and triton-rocm.
        about |= {
            "triton": importlib.import_module("triton").__version__,
            "cuda": torch.version.cuda,
        }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        for row in itertools.chain([about], rows):
            print(json.dumps(row, ensure_ascii=False), file=file, flush=True)
    partial.replace(path)


def read(path: Path) -> Results:
    about, *rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return Results(about, rows)
