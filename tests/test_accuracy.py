"""Values and gradients against the fp64 reference."""

import math

import pytest
import torch

from tests.support.cases import (
    CASES,
    MAIN_CASES,
    module_and_input,
    over,
    over_dtypes,
    over_layouts,
    over_modules,
    takes_feature_map,
)
from tests.support.judge import as_function, assert_accurate

pytestmark = pytest.mark.sanitized

POOLING = {
    name: CASES[name]
    for name in ("ghp", "ghp-soft", "pool-avg_max", "window", "gsaca", "clocal", "around-ghp")
}
PLANES = {
    "relu6": lambda x: (6 * x).clamp(0, 6),
    "constant": lambda x: torch.full_like(x, 1.5),
    "negative": lambda x: -x.abs() - 1,
    "coarse": lambda x: x.round() + 0.5,
}


@over(CASES)
@over_layouts
@over_dtypes
def test_ops(kernels, case, layout, dtype):
    assert_accurate(case, case.inputs((3, 20, 5, 7), dtype, kernels, layout))


@over(MAIN_CASES, lambda case: case.weights(8))
@pytest.mark.parametrize(
    ("dtype", "weights"),
    [
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
@pytest.mark.many_kernels
def test_weights_of_another_dtype(kernels, case, dtype, weights):
    assert_accurate(case, case.inputs(dtype=dtype, device=kernels, weights=weights))


@over_modules
@pytest.mark.parametrize("training", [True, False])
def test_modules(kernels, name, training):
    module, x = module_and_input(name, kernels, (6, 16, 5, 7))
    function, weights = as_function(module.train(training))
    assert_accurate(function, [x, *weights])


@over(POOLING)
@over_layouts
@pytest.mark.parametrize("plane", PLANES)
def test_ties_and_negative_feature_maps(kernels, case, layout, plane):
    x, *weights = case.inputs((2, 12, 8, 17), device=kernels, layout=layout)
    assert_accurate(case, [PLANES[plane](x), *weights])


@over({name: CASES[name] for name in ("ghp", "gsaca")})
@over_layouts
@pytest.mark.parametrize("height", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("width", [1, 2, 3, 14, 15, 31])
def test_each_remainder_of_the_size(kernels, case, layout, height, width):
    assert_accurate(case, case.inputs((2, 6, height, width), device=kernels, layout=layout))


@over(MAIN_CASES)
@over_layouts
@pytest.mark.many_kernels
def test_widths_that_are_no_power_of_two(kernels, case, layout):
    assert_accurate(case, case.inputs((9, 74, 4, 3), device=kernels, layout=layout))


@over(CASES, lambda case: takes_feature_map(case) and not case.is_planar)
@over_layouts
@pytest.mark.parametrize("shape", [(2, 12, 19), (2, 12, 3, 4, 5)], ids=["1d", "3d"])
@pytest.mark.many_kernels
def test_sequences_and_volumes(kernels, case, layout, shape):
    assert_accurate(case, case.inputs(shape, device=kernels, layout=layout))


@over({name: CASES[name] for name in ("pool-moments", "around-moments")})
@over_layouts
def test_variance_far_from_zero(kernels, case, layout):
    x, *weights = case.inputs((2, 8, 24, 24), device=kernels, layout=layout)
    assert_accurate(lambda x, *w: case(x, *w)[:, 1], [x / 8 + 1000, *[w / 1000 for w in weights]])


@over(CASES, lambda case: takes_feature_map(case) and case.options.get("tau") is None)
@over_layouts
@pytest.mark.parametrize("value", [float("nan"), float("inf"), float("-inf")])
def test_one_pixel_that_is_not_finite(kernels, case, layout, value):
    x, *weights = case.inputs(device=kernels, layout=layout)
    with torch.no_grad():
        x[0, 5, 2, 2] = value
    assert_accurate(case, [x, *weights])
    y = case(x, *weights)
    assert y[1].isfinite().all()
    assert torch.autograd.grad(y.sum(), x)[0][1].isfinite().all()


@pytest.mark.parametrize("logit", [4.0, 12.0, -12.0, 30.0])
def test_the_derivative_of_a_saturated_gate_keeps_its_digits(kernels, logit):
    """Computed as σ·(1 − σ) in fp32, it would be off by 0.5% at 12, and 0 at 30."""
    x = torch.ones(1, 4, 1, 1, device=kernels)
    weight = torch.tensor([logit], device=kernels, requires_grad=True)
    (found,) = torch.autograd.grad(CASES["eca"](x, weight).mean(), weight)
    assert found.item() == pytest.approx(
        0.25 / math.cosh(logit / 2) ** 2, rel=abs(logit) * 2**-22, abs=0
    )
