"""Addresses past 2³¹ in the interpreter, and the interpreter's own checks.

Memory that is never touched costs nothing, so these maps are huge but only their ends are used.
"""

import pytest
import torch
import triton
import triton.language as tl

import chanattn_kernels as ck
from chanattn_kernels import functional
from chanattn_kernels.backends import triton as triton_backend
from chanattn_kernels.backends.triton import runtime
from chanattn_kernels.backends.triton.launcher import Launcher
from tests.support.cases import CASES, LAYOUTS, in_layout, over_layouts
from tests.support.judge import assert_accurate

pytestmark = pytest.mark.skipif(not runtime.INTERPRETED, reason="needs the interpreter")


@pytest.fixture(autouse=True)
def _on_triton_with_untouched_allocations(monkeypatch):
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    with ck.use_backend("triton"), triton_backend.override("staged"):
        yield


def run_only_the_last(count, monkeypatch):
    def interpret(launcher, tensors):
        for step in launcher.steps:
            for task in range(max(step.tasks - count, 0), step.tasks):
                step.stage[1,](task, *launcher._views(step, tensors), step.sizes, step.form)

    monkeypatch.setattr(Launcher, "_interpret", interpret)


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
def test_the_last_of_many_samples(layout, monkeypatch):
    x = untouched((2**20 + 1, 8, 16, 16), layout)
    x[-1].normal_()
    x, dy = x.requires_grad_(), untouched(x.shape, layout)
    dy[-1].normal_()

    def attend(x):
        return functional.channel_attention(x, lambda z: z, pool="ghp")

    last = x[-1:].detach().clone().requires_grad_()
    assert_accurate(attend, [last], dy[-1:])
    expected = (y := attend(last), *torch.autograd.grad(y, last, dy[-1:]))
    run_only_the_last(2, monkeypatch)
    found = (y := attend(x), *torch.autograd.grad(y, x, dy))
    torch.testing.assert_close([tensor[-1:] for tensor in found], list(expected))


@over_layouts
def test_the_end_of_one_huge_sample(layout, monkeypatch):
    x, gate = untouched((1, 8, 16384, 16400), layout), torch.randn(1, 8)
    end = (0, -1, -1, slice(-64, None))
    x[end].normal_()
    run_only_the_last(1, monkeypatch)
    assert torch.equal(functional.channel_scale(x, gate)[end], (x[end] * gate[0, -1:]).bfloat16())


@triton.jit
def copy(source, result, count: tl.constexpr):
    tl.store(result + tl.arange(0, count), tl.load(source + tl.arange(0, count)))


def test_the_interpreter_rounds_to_nearest_even():
    values, result = torch.tensor([1.00390625, 1.01171875, 1.007, 1e-39]), torch.empty(4).bfloat16()
    copy[1,](values, result, 4)
    assert torch.equal(result, values.bfloat16())


@pytest.mark.parametrize(("kind", "lengths"), [("load", (3, 4)), ("store", (4, 3))])
def test_the_interpreter_checks_bounds(kind, lengths):
    with pytest.raises(Exception, match=f"out-of-bounds {kind}"):
        copy[1,](*(torch.zeros(8)[:length] for length in lengths), 4)
