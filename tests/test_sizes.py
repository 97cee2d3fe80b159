"""Extreme shapes."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.backends import at_both_ends, is_simulated, simulating
from tests.support.cases import CASES, MAIN_CASES, over, over_layouts, takes_feature_map
from tests.support.judge import assert_accurate, on_reference

one_at_a_time = pytest.mark.xdist_group("huge")  # Together they would exhaust a GPU's memory.


@pytest.fixture
def _no_cached_gpu_memory():
    """What PyTorch has cached looks used, to `mem_get_info` and to the other workers."""
    torch.cuda.empty_cache()
    yield
    torch.cuda.empty_cache()


@pytest.mark.large
@over(MAIN_CASES)
def test_many_samples(kernels, case):
    assert_accurate(case, case.inputs((65536, 8, 1, 1), device=kernels))


@pytest.mark.large
@over(MAIN_CASES)
@over_layouts
@pytest.mark.parametrize("shape", [(32, 2048, 2, 2), (3, 1009, 2, 3), (2, 3840, 2, 2)], ids=str)
def test_many_channels(kernels, case, layout, shape):
    assert_accurate(case, case.inputs(shape, device=kernels, layout=layout))


@pytest.mark.large
@one_at_a_time
@pytest.mark.usefixtures("_no_cached_gpu_memory")
@over({name: CASES[name] for name in ("gsaca", "clocal", "fca", "pool-moments")})
@over_layouts
def test_a_very_large_feature_map(kernels, case, layout):
    shape = (1, 8, 2048, 2048) if kernels == "cuda" else (1, 2, 1024, 1024)
    x, *rest = case.inputs(shape, device=kernels, layout=layout)
    assert_accurate(case, [x + 1, *rest])


def with_threads(count, function):
    """Its result, and the size of its largest team: each new thread gets new OpenMP workers."""

    def observe():
        before = set(os.listdir("/proc/self/task"))
        result = function()
        return result, 1 + len(set(os.listdir("/proc/self/task")) - before)

    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with ThreadPoolExecutor(1) as fresh:
            fresh.submit(torch.get_num_threads).result()  # PyTorch sets a thread up on first use.
            return fresh.submit(observe).result()
    finally:
        torch.set_num_threads(previous)


def teams_of(case, inputs, grad):
    """The threads that share the forward when it is offered three, and the backward of four."""
    torch.use_deterministic_algorithms(False)  # PyTorch's own threads would do the filling.
    y, forward = with_threads(3, lambda: case(*inputs))
    return forward, with_threads(4, lambda: torch.autograd.grad(y, inputs, grad))[1]


counts_threads = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@counts_threads
@over(MAIN_CASES)
def test_little_work_stays_on_one_thread(case):
    inputs = case.inputs()
    assert teams_of(case, inputs, torch.randn(case(*inputs).shape)) == (1, 1)


@counts_threads
@pytest.mark.sanitized
@over(MAIN_CASES)
@over_layouts
@pytest.mark.parametrize(
    ("shape", "vector_shape"),
    [
        ((1, 72, 56, 53), (7, 12000)),
        ((5, 200, 14, 15), (21, 4100)),
        ((21, 48, 15, 14), (301, 600)),
        ((1, 3, 190, 361), (9001, 24)),
    ],
    ids=str,
)
def test_work_shared_between_threads(case, layout, shape, vector_shape):
    inputs = case.inputs(shape if takes_feature_map(case) else vector_shape, layout=layout)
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
    assert teams_of(case, inputs, grad) == (3, 4)


def spare_bytes(device):
    if device == "cuda":
        return torch.cuda.mem_get_info()[0]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - 5e9


@pytest.mark.large
@one_at_a_time
@pytest.mark.usefixtures("_no_cached_gpu_memory")
@over({name: CASES[name] for name in ("meca-eval", "window")})
@over_layouts
def test_more_than_2_to_the_31_elements(kernels, case, layout):
    """The simulator runs only the blocks around the last sample, and touches no other memory."""
    in_part = is_simulated(kernels)
    if not in_part and spare_bytes(kernels) < 14e9:
        pytest.skip("needs 14 GB to spare")
    torch.use_deterministic_algorithms(False)
    sample, *weights = case.inputs((1, 256, 64, 64), torch.bfloat16, kernels, layout)
    weights = [weight.detach() for weight in weights]
    memory = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    x = torch.empty((2049, 256, 64, 64), dtype=sample.dtype, device=kernels, memory_format=memory)
    (x if in_part else x.zero_())[-1] = sample.detach()[0]
    with simulating(only_blocks=at_both_ends(1 / 2049)) if in_part else contextlib.nullcontext():
        y = case(x.requires_grad_(), *weights)
        (dx,) = torch.autograd.grad(y, x, y.detach())
    last, expected = y.detach()[-1:], on_reference(case, sample, *weights)
    torch.testing.assert_close(last, expected)
    torch.testing.assert_close(dx[-1:], torch.autograd.grad(expected, sample, last)[0])
