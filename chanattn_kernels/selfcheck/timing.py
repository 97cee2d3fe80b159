"""Times contenders in turns, so that a machine's changing speed falls on all of them alike."""

import ctypes
import math
import platform
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

Step = Callable[[], object]


def training_step(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    grad: Tensor,
) -> Step:
    """Forward plus backward, to the inputs and the weights."""
    wanted = [*inputs, *weights]
    return lambda: torch.autograd.grad(function(*inputs), wanted, grad)


def keep_freed_memory() -> None:
    """For the rest of the process, with glibc. Otherwise page faults hit contenders by chance."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, most_mappings = ctypes.CDLL(None).mallopt, -1, -4
        mallopt(trim_threshold, -1)
        mallopt(most_mappings, 0)


def time_in_turns(
    steps: Mapping[str, Step],
    device: torch.device,
    rounds: int = 7,
    turn_seconds: float = 0.003,
    end: float = math.inf,
) -> dict[str, float]:
    """Each step's median seconds per call, by the wall clock.

    After the first, no round starts that would last past `end`, a time of `time.monotonic`.
    """

    def seconds_per_call(step: Step, calls: int) -> float:
        _finish(device)
        start = time.perf_counter()
        for _ in range(calls):
            step()
        _finish(device)
        return (time.perf_counter() - start) / calls

    calls = {}
    for name, step in steps.items():
        step()  # The first call may compile.
        calls[name] = max(1, round(turn_seconds / seconds_per_call(step, 1)))
    times: dict[str, list[float]] = {name: [] for name in steps}
    draw = random.Random(0)
    for _ in range(rounds):
        start = time.monotonic()
        # In a fixed order, the same step took up to a third longer after one that fills the cache.
        for name, step in draw.sample(list(steps.items()), len(steps)):
            if calls[name] > 1:
                step()  # A short step would otherwise pay for the caches that the last one took.
            times[name].append(seconds_per_call(step, calls[name]))
        if 2 * time.monotonic() - start > end:
            break
    return {name: statistics.median(found) for name, found in times.items()}


def _finish(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
