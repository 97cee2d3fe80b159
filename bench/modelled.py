"""Forward plus backward on a simulated GPU: our kernels beside those of `torch.compile`.

The times come from the simulator's model, which no real GPU has been held against.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tqdm import tqdm

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.timing import Step

from .cases import HEADLINE
from .results import Row
from .trial import Contest, Trial

CASES = HEADLINE[1::3]  # Simulating the compiler's autotuning takes up to minutes for each.


def measure(gpu: str, subjects: Sequence[str]) -> Iterator[Row]:
    import ptxsim  # It needs Triton, which the other benchmarks do not.
    from ptxsim import inductor

    def launches_of(step: Step, records: list[Any]) -> list[Any]:
        step()  # It compiles and tunes.
        records.clear()
        ptxsim.flush_l2()
        step()
        return list(records)

    trials = [Trial(name, case, "train") for case in CASES for name in subjects]
    for trial in tqdm(trials, desc="simulating"):
        contest = Contest(trial, torch.device("cpu"))
        torch.compiler.reset()
        with ptxsim.simulate(gpu, checks_races=False) as records, inductor.gpu_code() as compile:
            contest.functions["compiled"] = compile(contest.functions.pop("eager"))
            with ck.use_backend("triton"):
                steps = contest.steps()
                ours = launches_of(steps["ours"], records)
            theirs = launches_of(steps["compiled"], records)
        yield {
            "subject": trial.subject,
            "mode": "train, modelled",
            "case": trial.case.label,
            "bytes": contest.inputs[0][0].nbytes,
            "launches": {"ours": len(ours), "compiled": len(theirs)},
            "microseconds": {
                "ours": round(sum(launch.microseconds for launch in ours), 1),
                "compiled": round(sum(launch.microseconds for launch in theirs), 1),
            },
        }
