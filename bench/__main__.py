"""Times the library beside its baselines, writes the figures to a file, and reports them."""

import argparse
import importlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch

from chanattn_kernels.selfcheck import deadline, machine, results
from chanattn_kernels.selfcheck.contest import Trial
from chanattn_kernels.selfcheck.subjects import SUBJECTS

from . import counts, deployment, modelled, models, overheads, plots, report, sweep, timing_sets
from .sets import SETS


def main() -> None:
    options = _parser().parse_args()
    if options.command == "report":
        found = results.read(options.file)
        print(report.report(found))
        if options.plots:
            plots.draw(found, options.plots)
        return
    device, name, settings = options.device, options.command, {}
    if options.command == "run":
        name, settings, rows = (
            options.set,
            {"seed": options.seed},
            deadline.within(
                options.seconds, timing_sets.measure, _trials(options), device, options.jobs
            ),
        )
    elif options.command == "models":
        name += "-compiled" * options.compiled
        choices = options.only, options.mode, options.batch, options.layout
        rows = models.measure(device, *choices, options.compiled, options.rounds)
    elif options.command == "sweep":
        rows = deadline.within(options.seconds, sweep.measure, device)
    elif options.command == "counts":
        settings, rows = {"simulated GPU": counts.GPU}, counts.measure()
    elif options.command == "modelled":
        name = f"modelled-{options.set}-{options.gpu}"
        settings, rows = {"simulated GPU": options.gpu, "seed": options.seed}, _model_set(options)
    elif options.command == "deployment":
        rows = deployment.measure(device)
    else:
        rows = overheads.measure(device)
    suffix = "" if options.command == "modelled" else f"-{device.type}"
    path = options.out / f"{name}{suffix}.jsonl"
    results.write(path, device, _versions() | settings, rows)
    print(f"{report.report(results.read(path))}\n\nWritten to {path}")


def _trials(options: argparse.Namespace) -> list[Trial]:
    trials = SETS[options.set](options.seed, options.device)
    cases = list(dict.fromkeys(trial.case for trial in trials))[:: options.every]
    return [
        trial._replace(case=trial.case._replace(dtype=options.dtype or trial.case.dtype))
        for trial in trials
        if trial.subject in options.only and trial.case in cases
    ]


def _model_set(options: argparse.Namespace) -> Iterator[results.Row]:
    earlier = results.read(options.baseline) if options.baseline else None
    if earlier and earlier.about.get("simulated GPU") != options.gpu:
        raise SystemExit(f"{options.baseline} has no modelled times for {options.gpu}")
    return modelled.measure(options.gpu, _trials(options), earlier.rows if earlier else ())


def _versions() -> results.Row:
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    names = "torchvision", "timm", "onnxruntime"
    versions = {name: importlib.import_module(name).__version__ for name in names}
    return versions | {"commit": commit.stdout.strip() or "unknown"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    written = argparse.ArgumentParser(add_help=False)
    written.add_argument("--out", type=Path, default=Path("runs/bench"), help="the results' folder")
    timed = argparse.ArgumentParser(add_help=False, parents=[written])
    timed.add_argument("--device", type=torch.device, default=machine.default_device())
    limited = argparse.ArgumentParser(add_help=False, parents=[timed])
    limited.add_argument(
        "--seconds", type=float, default=float("inf"), help="a limit on the whole run"
    )

    chosen = argparse.ArgumentParser(add_help=False)
    chosen.add_argument(
        "set",
        choices=SETS,
        help=" ".join(f"{name}: {build.__doc__}" for name, build in SETS.items()),
    )
    chosen.add_argument(
        "--seed", type=int, default=0, help="draws the shapes that are no network's"
    )
    chosen.add_argument(
        "--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), metavar="SUBJECT"
    )
    chosen.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth input")
    chosen.add_argument(
        "--dtype", choices=("float32", "bfloat16", "float16"), help="for all inputs"
    )

    run = commands.add_parser("run", parents=[limited, chosen], help="time ops and modules")
    run.add_argument(
        "--jobs",
        type=int,
        default=min(12, os.cpu_count() or 1),
        help="processes that compile ahead",
    )

    whole = commands.add_parser("models", parents=[timed], help="time whole models")
    whole.add_argument("--only", nargs="+", choices=models.MODELS, default=list(models.MODELS))
    whole.add_argument("--mode", nargs="+", choices=models.MODES, default=list(models.MODES))
    whole.add_argument("--batch", nargs="+", type=int, help="16 in training, else 1 and 16")
    whole.add_argument("--rounds", type=int, default=5, help="ten times as many at batch 1")
    whole.add_argument("--layout", nargs="+", choices=("nchw", "nhwc"), default=["nchw", "nhwc"])
    whole.add_argument("--compiled", action="store_true", help="also under torch.compile")

    commands.add_parser("overheads", parents=[timed], help="import, first call and Python time")
    commands.add_parser("deployment", parents=[timed], help="ONNX Runtime, and with no kernels")
    counted = commands.add_parser("counts", parents=[written], help="simulated instruction counts")
    counted.set_defaults(device=torch.device("cpu"))  # The simulator takes CPU tensors.
    model = commands.add_parser("modelled", parents=[written, chosen], help="on a simulated GPU")
    model.set_defaults(device=torch.device("cpu"))
    model.add_argument("--gpu", default="a5000", help="one of ptxsim.GPUS")
    model.add_argument("--baseline", type=Path, help="a result file with the compiler's times")
    commands.add_parser("sweep", parents=[limited], help="the Triton launch variants, on a GPU")
    shown = commands.add_parser("report", help="print a result file's tables")
    shown.add_argument("file", type=Path)
    shown.add_argument("--plots", type=Path, help="draw the headline set's plots into this folder")
    return parser


if __name__ == "__main__":
    main()
