"""The user's own op, shape or model, timed from the command line."""

import argparse
import time
from collections.abc import Iterator

from . import networks, timing
from .case import Case, Shape
from .contest import Contest, Trial
from .results import Row
from .tables import aligned

_OP_SHAPE, _MODEL_SHAPE = (32, 96, 56, 56), (16, 3, 224, 224)
_BASELINES = ("eager", "compiled")


def measure(options: argparse.Namespace, end: float) -> Iterator[Row]:
    """What needs no compiler comes first, so that a run that is cut short still shows it.

    `end` is the time limit, as a `time.time`.
    """
    if not options.model:
        timing.keep_freed_memory()  # A network is timed with the allocator that users have.
    for compiles in (False, True) if options.compile else (False,):
        if options.model:
            given = options.shape or _MODEL_SHAPE, options.dtype, options.layout, options.device
            seconds = 0.8 * (end - time.time())
            yield networks.benchmark_by_name(
                options.model,
                *given,
                training=not options.inference,
                compile=compiles,
                seconds=seconds,
            )
            continue
        batch, channels, height, width = options.shape or _OP_SHAPE
        shape = Shape("", channels, height, width, options.hidden or max(1, channels // 16))
        case = Case(shape, batch, options.layout, options.dtype)
        for name in options.op:
            trial = Trial(name, case, "infer" if options.inference else "train", compiles)
            yield Contest(trial, options.device).run()


def describe(rows: list[Row]) -> str:
    """A later row, with the compiler, takes the place of an earlier one of the same subject."""
    last = rows[-1]
    step = "Forward plus backward" if last["mode"] == "train" else "Forward"
    case = last["case"].replace("×", "x")  # A console may have no other than ASCII.
    if "models" in last:
        return f"{step} of {last['network']} on {case}\n{aligned(last['models'])}"
    lines = []
    for subject, row in {row["subject"]: row for row in rows}.items():
        times = row["microseconds"]
        line = {"op": subject, "ours, ms": f"{times['ours'] / 1e3:.3f}"}
        for name in (name for name in _BASELINES if name in times):
            line[f"{name}, ms"] = f"{times[name] / 1e3:.3f}"
            line[f"speed-up over {name}"] = f"{times[name] / times['ours']:.2f}x"
        lines.append(line)
    return f"{step} on {case}, as medians\n{aligned(lines)}"
