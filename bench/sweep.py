"""The Triton launch variants beside the rule's own choice, by graph replay."""

import itertools
from collections.abc import Iterator

import torch
from tqdm import tqdm

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import timing
from chanattn_kernels.selfcheck.contest import Contest, Trial
from chanattn_kernels.selfcheck.results import Row

from .cases import HEADLINE

PROGRAMS_PER_PROCESSOR = (2, 8)


def measure(device: torch.device) -> Iterator[Row]:
    """Each variant must first give right results. Figures are speed-ups over the rule's choice."""
    from chanattn_kernels.backends.triton import rules  # Triton may be missing elsewhere.

    choices: dict[str, Row] = {"rule": {}}
    choices |= {variant: {"variant": variant} for variant in rules.VARIANTS}
    choices |= {f"{n} programs": {"programs_per_processor": n} for n in PROGRAMS_PER_PROCESSOR}
    for case, subject in tqdm(
        list(itertools.product(HEADLINE[::2] + HEADLINE[1::2], ("GSACA", "SE")))
    ):
        contest, steps = Contest(Trial(subject, case, "train"), device), {}
        for name, choice in choices.items():
            with ck.use_backend("triton"), rules.override(**choice):
                contest.check()
                steps[name] = contest.replayed(contest.steps()["ours"])
        times = timing.time_in_turns(steps, device)
        ratios = {name: round(times["rule"] / times[name], 2) for name in list(choices)[1:]}
        yield {
            "subject": subject,
            "case": case.label,
            "rule, µs": round(1e6 * times["rule"], 1),
            **ratios,
        }
