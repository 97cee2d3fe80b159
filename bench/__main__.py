"""Times the library beside its baselines, writes the figures to a file, and reports them."""

import argparse
import functools
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from tqdm import tqdm

from chanattn_kernels.selfcheck import machine, timing

from . import counts, deployment, modelled, models, overheads, plots, report, results, sweep
from .sets import SETS
from .subjects import NEIGHBOURS, SUBJECTS
from .trial import Contest, Trial, warm_compile_cache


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
        name, settings, rows = options.set, {"seed": options.seed}, _run_set(options)
    elif options.command == "models":
        name += "-compiled" * options.compiled
        rows = models.measure(device, options.only, options.batch, options.layout, options.compiled)
    elif options.command == "sweep":
        rows = sweep.measure(device, options.seconds)
    elif options.command == "counts":
        settings, rows = {"simulated GPU": counts.GPU}, counts.measure()
    elif options.command == "modelled":
        settings, rows = {"simulated GPU": options.gpu}, modelled.measure(options.gpu, options.only)
    elif options.command == "deployment":
        rows = deployment.measure(device)
    else:
        rows = overheads.measure(device)
    path = options.out / f"{name}-{device.type}.jsonl"
    results.write(path, device, settings, rows)
    print(f"{report.report(results.read(path))}\n\nWritten to {path}")


def _run_set(options: argparse.Namespace) -> Iterator[results.Row]:
    trials = SETS[options.set](options.seed, options.device)
    cases = list(dict.fromkeys(trial.case for trial in trials))[:: options.every]
    trials = [trial for trial in trials if trial.subject in options.only and trial.case in cases]
    _compile_ahead([trial for trial in trials if trial.all_baselines], options.device, options.jobs)
    trials.sort(key=lambda trial: trial.max_autotune)  # Tuning is slow, and time may be limited.
    timing.keep_freed_memory()
    end = time.monotonic() + options.seconds
    for trial in tqdm(trials, desc="timing"):
        yield Contest(trial, options.device).run()
        if time.monotonic() > end:
            return


def _compile_ahead(trials: list[Trial], device: torch.device, jobs: int) -> None:
    if trials and jobs:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            done = pool.map(functools.partial(warm_compile_cache, device=device), trials)
            list(tqdm(done, desc="compiling", total=len(trials)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    written = argparse.ArgumentParser(add_help=False)
    written.add_argument("--out", type=Path, default=Path("runs/bench"), help="the results' folder")
    timed = argparse.ArgumentParser(add_help=False, parents=[written])
    timed.add_argument("--device", type=torch.device, default=machine.default_device())
    limited = argparse.ArgumentParser(add_help=False, parents=[timed])
    limited.add_argument(
        "--seconds", type=float, default=float("inf"), help="stop timing after this"
    )

    run = commands.add_parser("run", parents=[limited], help="time ops and modules")
    run.add_argument(
        "set",
        choices=SETS,
        help=" ".join(f"{name}: {build.__doc__}" for name, build in SETS.items()),
    )
    run.add_argument("--seed", type=int, default=0, help="draws the shapes that are no network's")
    run.add_argument(
        "--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), metavar="SUBJECT"
    )
    run.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth input")
    run.add_argument(
        "--jobs",
        type=int,
        default=min(12, os.cpu_count() or 1),
        help="processes that compile ahead",
    )

    whole = commands.add_parser("models", parents=[timed], help="time whole models")
    whole.add_argument("--only", nargs="+", choices=models.MODELS, default=models.MODELS)
    whole.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    whole.add_argument("--layout", nargs="+", choices=("nchw", "nhwc"), default=["nchw", "nhwc"])
    whole.add_argument("--compiled", action="store_true", help="also under torch.compile")

    commands.add_parser("overheads", parents=[timed], help="import, first call and Python time")
    commands.add_parser("deployment", parents=[timed], help="ONNX Runtime, and with no kernels")
    counted = commands.add_parser("counts", parents=[written], help="simulated instruction counts")
    counted.set_defaults(device=torch.device("cpu"))  # The simulator takes CPU tensors.
    model = commands.add_parser("modelled", parents=[written], help="on a simulated GPU")
    model.set_defaults(device=torch.device("cpu"))
    model.add_argument("--gpu", default="a5000", help="one of ptxsim.GPUS")
    model.add_argument(
        "--only", nargs="+", choices=SUBJECTS, default=list(NEIGHBOURS)[:3], metavar="SUBJECT"
    )
    commands.add_parser("sweep", parents=[limited], help="the Triton launch variants, on a GPU")
    shown = commands.add_parser("report", help="print a result file's tables")
    shown.add_argument("file", type=Path)
    shown.add_argument("--plots", type=Path, help="draw the headline set's plots into this folder")
    return parser


if __name__ == "__main__":
    main()
