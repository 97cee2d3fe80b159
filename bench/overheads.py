"""Fixed costs: importing, the first call, and the Python around launches."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import torch

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import subjects, timing
from chanattn_kernels.selfcheck.case import Shape
from chanattn_kernels.selfcheck.results import Row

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
    shape = Shape("tiny", 64, 4, 4, 8)
    for name in ("GSACA", "MECA", *list(subjects.NEIGHBOURS)[:3]):
        yield _python_time(name, subjects.SUBJECTS[name].build(shape))


def _python_time(subject: str, module: torch.nn.Module) -> Row:
    """Forward plus backward through the Triton back end with no launch, on a tiny CPU input."""
    import ptxsim  # It needs Triton, which the other benchmarks do not.

    inputs = [
        torch.randn(2, 64, 4, 4, requires_grad=True) for _ in subjects.SUBJECTS[subject].takes
    ]
    weights, grad = list(module.parameters()), torch.randn_like(inputs[0])
    steps = {
        "ours": timing.training_step(module, inputs, weights, grad),
        "eager": timing.training_step(subjects.plain_form(module), inputs, weights, grad),
        "one operator": timing.training_step(lambda x: x * 2, inputs[:1], [], grad),
    }
    with ck.use_backend("triton"), ptxsim.skip_launches():
        seconds = timing.time_in_turns(steps, grad.device, rounds=31)
    return {
        "what": f"{subject}: a step with Triton's launches stubbed out",
        **{f"{name}, µs": round(1e6 * value) for name, value in seconds.items()},
        "share of eager": round(seconds["ours"] / seconds["eager"], 2),
    }
