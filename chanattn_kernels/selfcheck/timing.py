"""Times contenders in turns, so that a machine's changing speed falls on all of them alike."""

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


def time_in_turns(
    steps: Mapping[str, Step], device: torch.device, rounds: int = 7, turn_seconds: float = 0.003
) -> dict[str, float]:
    """Each step's seconds per call in its best round, by the wall clock.

    Whether a large tensor lands on fresh pages is chance, and would decide a median.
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
    for _ in range(rounds):
        for name, step in steps.items():
            if calls[name] > 1:
                step()  # A short step would otherwise pay for the caches that the last one took.
            times[name].append(seconds_per_call(step, calls[name]))
    return {name: min(found) for name, found in times.items()}


def _finish(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
