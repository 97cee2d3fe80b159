"""What can be known of the kernels' speed with no GPU: launches, spills, widths and counts."""

import random

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import chanattn_kernels as ck
from tests.support.backends import compiling_for, simulating
from tests.support.cases import CASES, over_layouts
from tests.triton_backend.launches import (
    assert_fits,
    launches_of,
    unwritten_inputs,
)

# These fill the GPU. With idle processors, a pass spends instructions to finish sooner.
SHAPES = [(32, 1152, 7, 7), (64, 480, 14, 14), (64, 72, 28, 28), (16, 96, 56, 56)]
SPLIT = (2, 96, 56, 56)
BUDGET = 20  # What an H100 can execute for each 16-bit element that its memory delivers.

# Where a pass misses the budget, the count that none may rise above.
KNOWN_MISSES = {
    ("ghp", "forward", "nchw", 7): 33,
    ("ghp", "forward", "nchw", 14): 22,
    ("ghp", "forward", "nchw", 28): 29,
    ("ghp", "forward", "nchw", 56): 21,
    ("ghp", "forward", "nhwc", 7): 24,
    ("ghp", "forward", "nhwc", 28): 21,
    ("ghp", "backward", "nchw", 7): 45,
    ("ghp", "backward", "nchw", 14): 45,
    ("ghp", "backward", "nchw", 28): 43,
    ("ghp", "backward", "nchw", 56): 28,
    ("avg_max", "forward", "nchw", 7): 24,
    ("avg_max", "forward", "nchw", 14): 21,
    ("avg_max", "forward", "nchw", 28): 23,
    ("avg_max", "forward", "nhwc", 7): 21,
    ("avg_max", "forward", "nhwc", 14): 21,
    ("avg_max", "forward", "nhwc", 28): 28,
}


@pytest.mark.parametrize(
    ("name", "shape", "layout"),
    [
        ("gsaca", (65536, 8, 1, 1), "nchw"),
        ("se", (32, 2048, 2, 2), "nchw"),
        ("ghp", (1, 8, 2048, 2048), "nchw"),
        ("pool-moments", (1, 8, 2048, 2048), "nhwc"),
        ("eca", (2, 1, 5, 7), "nchw"),
        ("gsaca-avg", (2, 1009, 5, 7), "nhwc"),
        ("se", (32, 3840, 7, 7), "nhwc"),
        ("ghp", (2049, 256, 64, 64), "nhwc"),
        ("ghp", (1, 8, 16384, 16400), "nchw"),
        ("ghp-soft", SHAPES[1], "nchw"),
    ],
    ids=str,
)
def test_extreme_shapes_fit_grids_and_shared_memory(name, shape, layout):
    """The simulator refuses a grid that a GPU would."""
    torch.use_deterministic_algorithms(False)  # It would fill gigabytes.
    forward, backward = launches_of(name, unwritten_inputs(name, shape, layout=layout))
    assert_fits(forward + backward)
    if shape[2] >= 2048:
        assert forward[0].blocks >= 128, "too few programs for the GPU"


@pytest.mark.parametrize(
    ("name", "most_forward", "most_backward"),
    [("gsaca", 4, 4), ("eca", 3, 3), ("clocal", 3, 3), ("meca", 4, 4), ("se", 4, 4)],
)
@pytest.mark.parametrize("shape", [SHAPES[1], SPLIT], ids=str)
def test_launch_counts(name, shape, most_forward, most_backward):
    forward, backward = launches_of(name, unwritten_inputs(name, shape))
    assert 0 < len(forward) <= most_forward
    assert 0 < len(backward) <= most_backward


def test_pytorch_only_allocates():
    torch.use_deterministic_algorithms(False)
    inputs = unwritten_inputs("gsaca", SHAPES[1])
    with compiling_for("a5000"):
        for _ in range(2):  # The first call also makes views, to compile with.
            with profile(activities=[ProfilerActivity.CPU]) as run:
                y = CASES["gsaca"](*inputs, training=False)
                torch.autograd.grad(y, inputs, y)
    names = {event.name for event in run.events() if event.name.startswith("aten::")}
    assert names
    assert all("empty" in name or "is_" in name for name in names), names


@pytest.mark.parametrize(
    ("name", "wanted", "most_launches"),
    [("scale", 0, 1), ("scale", 1, 1), ("se", 0, 4), ("se", 3, 2)],
)
def test_no_work_for_unwanted_gradients(name, wanted, most_launches):
    inputs = CASES[name].inputs((2, 16, 28, 28))
    inputs = [tensor.requires_grad_(index == wanted) for index, tensor in enumerate(inputs)]
    with simulating() as launches:
        y = CASES[name](*inputs)
        launches.clear()
        torch.autograd.grad(y, inputs[wanted], y)
    assert len(launches) <= most_launches
    feature_maps_written = sum(sum(launch.stored().values()) for launch in launches) // y.nbytes
    assert feature_maps_written == (wanted == 0)
    if (name, wanted) == ("scale", 0):
        assert not any(launch.loaded(inputs[0]) for launch in launches)


@pytest.mark.parametrize("pool", ["ghp", "avg", "avg_max"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@over_layouts
def test_passes_over_feature_maps_are_wide_and_lean(pool, shape, layout):
    """Idle lanes and set-up count too. A pass that reads neither x nor dy is charged for one."""
    case = CASES[f"around-{pool}"]
    x, weight = case.inputs(shape, torch.bfloat16, layout=layout, weights=torch.float32)
    dy = torch.randn_like(x)
    with simulating() as launches:
        y = case(x, weight)
        forward = len(launches)
        (dx,) = torch.autograd.grad(y, x, dy)
    for result in (y, dx):
        assert sum(launch.stored(result).get(16, 0) for launch in launches) == x.nbytes
    for index, launch in enumerate(launches):
        reads = [widths for widths in map(launch.loaded, (x, dy)) if widths]
        assert all(set(widths) == {16} for widths in reads), (launch.name, reads)
        # Only the windows' codes have 16-bit elements too, and channels-first they are gathered.
        assert 2 not in launch.loaded() or (pool, layout, index >= forward) == ("ghp", "nchw", True)
        count = launch.instructions / (max(len(reads), 1) * x.numel())
        direction = "forward" if index < forward else "backward"
        limit = KNOWN_MISSES.get((pool, direction, layout, shape[2]), BUDGET)
        assert count < limit, f"{launch.name} takes {count:.1f} instructions for each element"


@over_layouts
def test_a_hundred_sizes_share_few_kernels(layout):
    torch.use_deterministic_algorithms(False)
    block, sizes = ck.GSACA(64), random.Random(0)
    with compiling_for("a5000") as launches:
        for _ in range(100):
            shape = (2, 64, sizes.randint(20, 200), sizes.randint(20, 200))
            x = unwritten_inputs("ghp", shape, torch.float32, layout)[0]
            block(x).backward(torch.empty_like(x))
    assert 0 < len({launch.binary for launch in launches}) <= 40


@over_layouts
def test_an_expanded_dy_spills_nothing(layout):
    inputs = unwritten_inputs("around-ghp", SHAPES[1], layout=layout)
    launches = launches_of("around-ghp", inputs, make_grad=lambda y: y.new_ones(()).expand(y.shape))
    assert_fits(launches[1])
