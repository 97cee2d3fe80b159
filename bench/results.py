"""Result files: one JSON object for each line, the first of which describes the machine."""

import datetime
import importlib
import itertools
import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from chanattn_kernels.selfcheck import machine

Row = dict[str, Any]


class Results(NamedTuple):
    about: Row
    rows: list[Row]


def write(path: Path, device: torch.device, settings: Row, rows: Iterable[Row]) -> None:
    """Rows go to a file beside `path` as they come, which replaces it only once all are in."""
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    packages = ["torchvision", "timm", "onnxruntime"] + ["triton"] * (device.type == "cuda")
    about = {
        **machine.describe(device),
        # Asked of the module, since Triton is also distributed as triton-windows and triton-rocm.
        **{name: importlib.import_module(name).__version__ for name in packages},
        "commit": commit.stdout.strip() or "unknown",
        "date": datetime.date.today().isoformat(),
        **settings,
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
