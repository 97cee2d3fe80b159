"""Fixed costs: importing, the first call, and the Python around launches."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import baselines, timing

from .results import Row

_FIRST_USE = """
import sys, time, torch
torch.ones(1, device=sys.argv[1], requires_grad=True).sum().backward()
start = time.perf_counter()
import chanattn_kernels as ck
imported = time.perf_counter()
x = torch.randn(8, 96, 14, 14, device=sys.argv[1], requires_grad=True)
ck.GSACA(96, device=x.device)(x).sum().backward()
x.grad.sum().item()
print(imported - start, time.perf_counter() - imported)
"""


def measure(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", _FIRST_USE, str(device)]
        printed = subprocess.check_output(command, env=os.environ | {"TRITON_CACHE_DIR": cache})
    for what, seconds in zip(
        ("import, after torch", "first GSACA step, cold cache"), printed.split(), strict=True
    ):
        yield {"what": what, "ours, µs": round(1e6 * float(seconds), -2)}
    for block in (ck.GSACA, ck.MECA):
        yield _python_time(block(64))


def _python_time(module: torch.nn.Module) -> Row:
    """Forward plus backward through the Triton back end with no launch, on a tiny CPU input."""
    import ptxsim  # It needs Triton, which the other benchmarks do not.

    x = torch.randn(2, 64, 4, 4, requires_grad=True)
    weights, grad = list(module.parameters()), torch.randn_like(x)
    forms: dict[str, Any] = {
        "ours": module,
        "eager": baselines.plain_form(module),
        "one operator": lambda x: x * 2,
    }
    steps = {
        name: timing.training_step(form, [x], [] if name == "one operator" else weights, grad)
        for name, form in forms.items()
    }
    with ck.use_backend("triton"), ptxsim.skip_launches():
        seconds = timing.time_in_turns(steps, x.device, rounds=31)
    return {
        "what": f"{type(module).__name__} step with Triton's launches stubbed out",
        **{f"{name}, µs": round(1e6 * value) for name, value in seconds.items()},
        "share of eager": round(seconds["ours"] / seconds["eager"], 2),
    }
