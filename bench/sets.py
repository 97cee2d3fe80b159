"""The named sets of trials."""

import random

import torch

from chanattn_kernels.selfcheck.contest import Trial
from chanattn_kernels.selfcheck.subjects import MAIN, NEIGHBOURS, OTHERS, SUBJECTS

from . import cases

MOST_ELEMENTS = 16 << 20


def headline(seed: int, device: torch.device) -> list[Trial]:
    """The six main subjects on thirty cases, forward plus backward, against all baselines."""
    every = cases.HEADLINE + cases.seeded(seed, 6, device, MOST_ELEMENTS)
    return [
        Trial(name, case, "train", True, device.type == "cuda" and number % 5 == 0)
        for number, case in enumerate(every)
        for name in MAIN
    ]


def inference(seed: int, device: torch.device) -> list[Trial]:
    """The headline set, forward only."""
    return [trial._replace(mode="infer") for trial in headline(seed, device)]


def neighbours(seed: int, device: torch.device) -> list[Trial]:
    """Blocks with their norm, activation and shortcut on the fixed headline cases, in training."""
    return [Trial(name, case, "train", True) for case in cases.HEADLINE for name in NEIGHBOURS]


def neighbours_inference(seed: int, device: torch.device) -> list[Trial]:
    """The same with running statistics, forward only."""
    return [trial._replace(mode="infer") for trial in neighbours(seed, device)]


def others(seed: int, device: torch.device) -> list[Trial]:
    """The other ops and modules on a quarter of the fixed headline cases, against all baselines."""
    return [
        Trial(name, case, "train", True)
        for case in cases.HEADLINE[3::6] + cases.HEADLINE[1::16]
        for name in OTHERS
    ]


def b0(seed: int, device: torch.device) -> list[Trial]:
    """GSACA and MECA at each attention site of EfficientNet-B0, at batch 32, in both layouts."""
    return [
        Trial(name, case, "train", True)
        for case in cases.b0_at_batch_32()
        for name in ("GSACA", "MECA")
    ]


def wide(seed: int, device: torch.device) -> list[Trial]:
    """Every subject in every mode, against eager only, in an order drawn from the seed."""
    grid = cases.wide_grid(device, MOST_ELEMENTS) + cases.seeded(seed, 100, device, MOST_ELEMENTS)
    trials = [
        Trial(name, case, mode)
        for case in grid
        for name in SUBJECTS
        for mode in ("train", "infer", "autocast")
        if mode != "autocast" or case.dtype != "float32"
    ]
    random.Random(seed).shuffle(trials)
    return trials


SETS = {
    build.__name__.replace("_", "-"): build
    for build in (headline, inference, neighbours, neighbours_inference, others, b0, wide)
}
