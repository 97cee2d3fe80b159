"""Seeded random shapes, strides and dtypes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from chanattn_kernels import functional as F
from tests.support.backends import is_simulated
from tests.support.cases import CASES, DTYPES, Case
from tests.support.judge import assert_accurate

pytestmark = pytest.mark.sanitized

shapes = st.tuples(st.integers(1, 6), st.integers(1, 70), st.integers(1, 20), st.integers(1, 36))


def restrided(tensor, data):
    """The same values, with the dimensions in any order in memory, and perhaps gaps between."""
    order = data.draw(st.sampled_from([(0, 1, 2, 3), (0, 2, 3, 1)]) | st.permutations(range(4)))
    order = [dim for dim in order if dim < tensor.dim()]
    margin = data.draw(st.sampled_from([0, 0, 1]))
    sizes = [size + margin for size in tensor.shape]
    room = torch.empty_permuted(sizes, order, dtype=tensor.dtype, device=tensor.device)
    return room[(slice(margin, None),) * tensor.dim()].copy_(tensor.detach())


def check(case, shape, dtype, device, data):
    inputs = case.inputs(shape, dtype, device)
    if data.draw(st.booleans()):
        inputs[0] = inputs[0].relu()
    grad = restrided(torch.randn_like(case(*inputs)), data)
    needs = data.draw(st.lists(st.booleans(), min_size=len(inputs), max_size=len(inputs)))
    leaves = [
        restrided(t, data).requires_grad_(need) for t, need in zip(inputs, needs, strict=True)
    ]
    assert_accurate(case, leaves, grad)


def examples(device):
    """Nearly every example needs kernels of its own, and the simulator's suite has a time limit."""
    return settings(max_examples=40 if is_simulated(device) else 300)


def test_any_op_on_any_input(kernels):
    @examples(kernels)
    @given(st.sampled_from(list(CASES)), shapes, st.sampled_from(DTYPES), st.data())
    def holds(name, shape, dtype, data):
        torch.manual_seed(0)
        check(CASES[name], shape, dtype, kernels, data)

    holds()


def test_any_window(kernels):
    @examples(kernels)
    @given(
        st.tuples(st.integers(1, 2), st.integers(1, 18), st.integers(5, 60), st.integers(5, 70)),
        st.data(),
    )
    def holds(shape, data):
        torch.manual_seed(0)
        kernel = data.draw(st.tuples(st.integers(1, 5), st.integers(1, 5)))
        options = {
            "kernel_size": kernel,
            "stride": data.draw(st.tuples(st.integers(1, 25), st.integers(1, 4))),
            "padding": tuple(data.draw(st.integers(0, size // 2)) for size in kernel),
            "tau": data.draw(st.sampled_from([1e-12, 0.3])),
        }
        check(Case("smooth_max_pool2d", options=options), shape, torch.float32, kernels, data)

    holds()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("factor", [1.0, 0.3, 1.5, 1e-3])
def test_every_16_bit_value_is_rounded_as_pytorch_rounds(dtype, factor):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(1, 1, -1)
    gate = torch.tensor([[factor]])
    expected = (x.float() * gate).to(dtype)
    torch.testing.assert_close(F.channel_scale(x, gate), expected, rtol=0, atol=0, equal_nan=True)
