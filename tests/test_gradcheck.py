"""Finite differences in fp64, for every Function on every back end."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import chanattn_kernels as ck
from tests.support.backends import is_simulated
from tests.support.cases import (
    CASES,
    MAIN_CASES,
    module_and_input,
    over,
    over_layouts,
    over_modules,
)
from tests.support.judge import as_function

pytestmark = pytest.mark.gradcheck


def reseeded(function, **options):
    def call(*inputs):
        torch.manual_seed(0)
        return function(*inputs, **options)

    return call


def smooth(case):
    """At the default τ, finite differences cannot see the smooth maximum."""
    has_tau = case.is_planar and case.function != "fca"
    return reseeded(case, **({"tau": 0.5} if has_tau else {}))


@over(CASES)
@over_layouts
def test_ops(backend, case, layout):
    inputs = case.inputs((2, 12, 3, 4), torch.float64, backend, layout)
    # A whole Jacobian takes thousands of launches, so the simulator checks projections of it.
    fast = is_simulated(backend) or ck.backend_for(inputs[0]) == "reference"
    assert gradcheck(smooth(case), inputs, fast_mode=fast)


@over_modules
def test_modules_in_training(backend, name):
    module, x = module_and_input(name, backend, (4, 8, 3, 4), torch.float64)
    function, weights = as_function(module)
    assert gradcheck(reseeded(function), (x, *weights), fast_mode=True)


@over(MAIN_CASES)
def test_second_derivatives(backend, case):
    inputs = case.inputs((2, 12, 3, 4), torch.float64, backend)
    assert gradgradcheck(smooth(case), inputs, fast_mode=True)


@over(MAIN_CASES)
def test_forward_mode_and_batched_gradients(kernels, case):
    inputs = case.inputs((2, 12, 3, 4), torch.float64, kernels)
    assert gradcheck(
        smooth(case), inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
