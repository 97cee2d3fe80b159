"""The instructions that each pass over a feature map executes, counted in the simulator."""

import itertools
from collections.abc import Iterator, Sequence

import torch

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.results import Row

GPU = "a5000"
SHAPES = ((32, 1152, 7, 7), (64, 480, 14, 14), (64, 72, 28, 28), (16, 96, 56, 56))
POOLS = ("ghp", "avg", "avg_max")
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def measure(shapes: Sequence[tuple[int, ...]] = SHAPES) -> Iterator[Row]:
    """One row for each pass, with a column for each layout and plane."""
    rows: dict[str, Row] = {}
    for pool, layout, shape in itertools.product(POOLS, LAYOUTS, shapes):
        for what, count in _instructions_per_element(pool, layout, shape).items():
            row = rows.setdefault(what, {"what": what})
            row[f"{layout} {shape[2]}×{shape[3]}"] = round(count, 1)
    yield from rows.values()


def _instructions_per_element(pool: str, layout: str, shape: tuple[int, ...]) -> dict[str, float]:
    """A pass that reads both x and dy has twice the elements. Launches on vectors are left out."""
    import ptxsim  # It needs Triton, which the other benchmarks do not.

    values = torch.randn((2, *shape), generator=torch.Generator().manual_seed(0)).bfloat16()
    x, dy = (each.clone(memory_format=LAYOUTS[layout]) for each in values)
    simulation = ptxsim.simulate(GPU, models_time=False, checks_races=False)
    with simulation as launches, ck.use_backend("triton"):
        y = ck.functional.channel_attention(x.requires_grad_(), _gate, pool=pool)
        torch.autograd.grad(y, x, dy)
    passes = [
        launch.instructions / (reads * x.numel())
        for launch in launches
        if (reads := bool(launch.loaded(x)) + bool(launch.loaded(dy)))
    ]
    return dict(zip((f"pool, {pool}", "scale", "Σ dy·x", f"dx, {pool}"), passes, strict=True))


def _gate(z: torch.Tensor) -> torch.Tensor:
    return torch.sigmoid(z.sum(1) if z.dim() == 3 else z)
