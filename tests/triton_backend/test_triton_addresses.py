"""Addresses past 2³¹, in the simulator.

Memory that is never touched costs nothing, so these tensors are huge but only their ends are used.
"""

import pytest
import torch

from chanattn_kernels import functional
from tests.support.backends import at_both_ends, simulating
from tests.support.cases import CASES, LAYOUTS, in_layout, over_layouts
from tests.support.judge import assert_accurate


@pytest.fixture(autouse=True)
def _simulated_with_untouched_allocations(monkeypatch):
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    with simulating():
        yield


def untouched(shape, layout):
    order = (0, 1, 2, 3) if layout == LAYOUTS[0] else (0, 2, 3, 1)
    return torch.empty_permuted(shape, order, dtype=torch.bfloat16)


@over_layouts
@pytest.mark.parametrize(
    "strides", [(2**31 + 8, 35, 7, 1), (35, 2**29, 7, 1), (8, 1, 7 << 26, 1 << 26)]
)
def test_strides_of_dy(layout, strides):
    inputs = CASES["gsaca"].inputs((2, 8, 5, 7), torch.bfloat16, layout=layout)
    dy = torch.empty_strided((2, 8, 5, 7), strides, dtype=torch.bfloat16)
    found = [
        torch.autograd.grad(functional.gsaca(*inputs), inputs, grad)
        for grad in (dy.normal_(), in_layout(dy, layout))
    ]
    torch.testing.assert_close(*found)


@over_layouts
def test_the_last_of_many_samples(layout):
    x = untouched((2**20 + 1, 8, 16, 16), layout)
    x[-1].normal_()
    x, dy = x.requires_grad_(), untouched(x.shape, layout)
    dy[-1].normal_()

    def attend(x):
        return functional.channel_attention(x, lambda z: z, pool="ghp")

    last = x[-1:].detach().clone().requires_grad_()
    assert_accurate(attend, [last], dy[-1:])
    expected = (y := attend(last), *torch.autograd.grad(y, last, dy[-1:]))
    with simulating(only_blocks=at_both_ends(1 / len(x))):
        found = (y := attend(x), *torch.autograd.grad(y, x, dy))
    torch.testing.assert_close([tensor[-1:] for tensor in found], list(expected))


@over_layouts
def test_the_end_of_one_huge_sample(layout):
    x, gate = untouched((1, 8, 16384, 16400), layout), torch.randn(1, 8)
    end = (0, -1, -1, slice(-64, None))
    x[end].normal_()
    with simulating(only_blocks=at_both_ends(0)):
        y = functional.channel_scale(x, gate)
    assert torch.equal(y[end], (x[end] * gate[0, -1:]).bfloat16())
