"""Checks the fused blocks against the reference, and times them beside eager PyTorch."""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from .selfcheck import deadline, finite_differences, machine, overview, own_case, results
from .selfcheck.case import LAYOUTS
from .selfcheck.subjects import MAIN, SUBJECTS

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    for name, value in machine.describe(options.device).items():
        print(f"{name}: {value}", flush=True)
    if options.command == "bench":
        return _bench(options)
    if options.command == "gradcheck":
        return _gradcheck(options.op, options.device)
    return 1 if overview.print_overview(options.device) else 0


def _gradcheck(names: Sequence[str], device: torch.device) -> int:
    print("\nGradients against finite differences in fp64, in both layouts")
    print(f"{'op':22}{'largest error':>15}{'tolerance':>11}{'result':>8}")
    status, tolerance = 0, finite_differences.TOLERANCE
    for name in names:
        error = finite_differences.largest_error(SUBJECTS[name], device)
        status |= not error <= tolerance
        verdict = "right" if error <= tolerance else "WRONG"
        print(f"{name:22}{error:15.1e}{tolerance:11.0e}{verdict:>8}", flush=True)
    return status


def _bench(options: argparse.Namespace) -> int:
    end = time.time() + options.seconds
    try:
        rows = list(deadline.within(options.seconds, own_case.measure, options, end))
        if not rows:
            sys.exit("Nothing was measured within the time limit. Raise --seconds.")
        print(f"\n{own_case.describe(rows)}")
        if options.out:
            results.write(options.out, options.device, {}, rows)
            print(f"\nWritten to {options.out}")
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m chanattn_kernels", description=__doc__)
    parser.add_argument("--device", type=_device, default=machine.default_device())
    commands = parser.add_subparsers(dest="command")
    gradcheck = commands.add_parser("gradcheck", help="check each op by finite differences")
    bench = commands.add_parser("bench", help="time an op or a model on your own input")
    subject = bench.add_mutually_exclusive_group()
    for command, ops, default in ((gradcheck, gradcheck, SUBJECTS), (bench, subject, MAIN)):
        command.add_argument("--device", type=_device, default=argparse.SUPPRESS)
        names = ", ".join(map(_op_name, SUBJECTS))
        ops.add_argument("--op", nargs="+", type=_op, default=list(default), help=names)
    subject.add_argument("--model", help="such as timm/efficientnet_b0 or torchvision/resnet50")
    bench.add_argument("--shape", type=_shape, metavar="NxCxHxW")
    bench.add_argument("--hidden", type=int, help="a block's hidden width, if not C/16")
    bench.add_argument(
        "--dtype",
        type=lambda name: _DTYPES.get(name, name),
        choices=_DTYPES.values(),
        default="float32",
        help="a model gets a 16-bit one through autocast",
    )
    bench.add_argument("--layout", type=str.lower, choices=LAYOUTS, default="nchw")
    bench.add_argument("--inference", action="store_true", help="time the forward alone")
    bench.add_argument("--compile", action="store_true", help="also time torch.compile")
    bench.add_argument(
        "--seconds", type=_seconds, default=600, help="a limit on the whole run (default: 600)"
    )
    bench.add_argument("--out", type=Path, help="a file for the results, hardware and versions")
    return parser


def _op_name(subject: str) -> str:
    return re.sub(r"\W+", "-", subject.lower())


def _op(text: str) -> str:
    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    for subject in SUBJECTS:
        if letters(subject) == letters(text):
            return subject
    names = ", ".join(map(_op_name, SUBJECTS))
    raise argparse.ArgumentTypeError(f"no op is called {text}; there are {names}")


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[x×,]\s*", text.lower().strip("()[] "))
    if len(sizes) != 4 or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"needs four positive sizes, as in 32x96x56x56; got {text}"
        )
    return tuple(map(int, sizes))


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"must be more than 0; got {text}")
    return float(text)


def _device(text: str) -> torch.device:
    try:
        return torch.empty(0, device=text).device
    except (AssertionError, RuntimeError) as error:  # A build with no CUDA raises the first.
        summary = str(error).partition("\n")[0]
        raise argparse.ArgumentTypeError(f"cannot use the device {text}: {summary}") from None


if __name__ == "__main__":
    sys.exit(main())
