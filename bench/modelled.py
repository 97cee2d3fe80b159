"""Forward plus backward on a simulated GPU: our kernels beside those of `torch.compile`.

The times come from the simulator's model, which no real GPU has been held against.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tqdm import tqdm

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.contest import Contest, Trial
from chanattn_kernels.selfcheck.results import Row
from chanattn_kernels.selfcheck.timing import Step


def measure(gpu: str, trials: Sequence[Trial], earlier: Sequence[Row] = ()) -> Iterator[Row]:
    """The compiler's times come from `earlier` rows where it has them, as its tuning is slow."""
    import ptxsim  # It needs Triton, which the other benchmarks do not.
    from ptxsim import inductor

    def modelled(step: Step, records: list[Any]) -> tuple[int, float]:
        step()  # It compiles and tunes.
        records.clear()
        ptxsim.flush_l2()
        step()
        return len(records), round(sum(launch.microseconds for launch in records), 1)

    known = {
        (row["subject"], row["case"]): (
            row["launches"]["compiled"],
            row["microseconds"]["compiled"],
        )
        for row in earlier
    }
    for trial in tqdm(trials, desc="simulating"):
        contest = Contest(trial._replace(compiles=False), torch.device("cpu"))
        torch.compiler.reset()
        with ptxsim.simulate(gpu, checks_races=False) as records, inductor.gpu_code() as compile:
            contest.functions["compiled"] = compile(contest.functions.pop("eager"))
            with ck.use_backend("triton"):
                steps = contest.steps()
                ours = modelled(steps["ours"], records)
            theirs = known.get((trial.subject, trial.case.label)) or modelled(
                steps["compiled"], records
            )
        yield {
            "subject": trial.subject,
            "mode": "train, modelled",
            "case": trial.case.label,
            "bytes": contest.inputs[0][0].nbytes,
            "launches": {"ours": ours[0], "compiled": theirs[0]},
            "microseconds": {"ours": ours[1], "compiled": theirs[1]},
        }
