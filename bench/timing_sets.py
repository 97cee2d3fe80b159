"""Compiles a set's contenders in several processes, and then times them in this one."""

import functools
import multiprocessing
from collections.abc import Iterator

import torch
from tqdm import tqdm

from chanattn_kernels.selfcheck import timing
from chanattn_kernels.selfcheck.contest import Trial
from chanattn_kernels.selfcheck.results import Row

from .contest import FullContest, warm_compile_cache


def measure(trials: list[Trial], device: torch.device, jobs: int) -> Iterator[Row]:
    compiled = [trial for trial in trials if trial.compiles]
    if compiled and jobs:
        with multiprocessing.get_context("spawn").Pool(jobs) as pool:
            done = pool.imap(functools.partial(warm_compile_cache, device=device), compiled)
            list(tqdm(done, desc="compiling", total=len(compiled)))
    timing.keep_freed_memory()
    # Tuning is slow, and time may be limited.
    for trial in tqdm(sorted(trials, key=lambda trial: trial.max_autotune), desc="timing"):
        yield FullContest(trial, device).run()
