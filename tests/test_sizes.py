"""Extreme shapes. The interpreter is too slow for most; tests/triton_backend compiles for them."""

import os

import pytest
import torch

import chanattn_kernels as ck
from tests.support.cases import CASES, MAIN_CASES, device_of, over, over_layouts, takes_map
from tests.support.judge import assert_accurate, on_reference


@pytest.fixture(params=["cpp", pytest.param("triton", marks=pytest.mark.gpu)])
def fast_kernels(request):
    with ck.use_backend(request.param):
        yield device_of(request.param)


@over(MAIN_CASES)
@over_layouts
@pytest.mark.parametrize(
    "shape", [(65536, 8, 1, 1), (32, 2048, 2, 2), (3, 1009, 2, 3), (2, 3840, 2, 2)], ids=str
)
def test_many_samples_or_channels(fast_kernels, case, layout, shape):
    assert_accurate(case, case.inputs(shape, device=fast_kernels, layout=layout))


@over({name: CASES[name] for name in ("gsaca", "clocal", "fca", "pool-moments")})
@over_layouts
def test_a_very_large_map(fast_kernels, case, layout):
    side = 2048 if fast_kernels == "cuda" else 1024
    x, *rest = case.inputs(
        (1, 2 if fast_kernels == "cpu" else 8, side, side), device=fast_kernels, layout=layout
    )
    assert_accurate(case, [x + 1, *rest])


@pytest.mark.sanitized
@over(MAIN_CASES)
@over_layouts
@pytest.mark.parametrize(
    "shape", [(1, 72, 40, 37), (5, 200, 9, 10), (21, 48, 10, 9), (1, 3, 130, 301)], ids=str
)
def test_work_shared_between_threads(case, layout, shape):
    inputs = case.inputs(shape, layout=layout)
    grad = torch.randn(case(*inputs).shape)  # Channels-first, so it is rearranged for one layout.

    def threaded(*tensors):
        torch.set_num_threads(3)
        y = case(*tensors)
        y.register_hook(lambda _: torch.set_num_threads(4))
        tensors[0].register_hook(lambda _: torch.set_num_threads(1))
        torch.set_num_threads(1)
        return y

    threads = torch.get_num_threads()
    try:
        assert_accurate(case, inputs, grad, candidate=threaded)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.xdist_group("huge")
@over({name: CASES[name] for name in ("meca-eval", "window")}, takes_map)
@over_layouts
def test_more_than_2_to_the_31_elements(fast_kernels, case, layout):
    if fast_kernels == "cuda":
        memory_bytes = torch.cuda.mem_get_info()[0]
    else:
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - 5e9
    if memory_bytes < 14e9:
        pytest.skip("needs 14 GB to spare")
    torch.use_deterministic_algorithms(False)
    sample, *weights = case.inputs((1, 256, 64, 64), torch.bfloat16, fast_kernels, layout)
    memory = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    x = torch.empty(
        (2049, 256, 64, 64), dtype=sample.dtype, device=fast_kernels, memory_format=memory
    )
    x.zero_()[-1] = sample.detach()[0]
    y = case(x.requires_grad_(), *weights)
    last = y.detach()[-1:].clone()
    (dx,) = torch.autograd.grad(y, x, y.detach())
    expected = on_reference(case, sample, *weights)
    torch.testing.assert_close(last, expected)
    torch.testing.assert_close(dx[-1:], torch.autograd.grad(expected, sample, last)[0])
