"""What is particular to the C++ back end: its saved values, memory, threads and extreme windows."""

import os
import sys

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels import functional as F
from tests.support.cases import CASES, in_layout, over, over_layouts
from tests.support.judge import assert_accurate, on_reference
from tests.support.layers import (
    assert_as_stepwise,
    assert_layer_accurate,
    layer_and_inputs,
    outcome,
    over_layers,
)
from tests.support.processes import run_python

pytestmark = pytest.mark.sanitized

LARGEST = 2**16
DENORMAL = 1e-41
needs_plain_malloc = pytest.mark.skipif(
    sys.platform != "linux" or "libasan" in os.environ.get("LD_PRELOAD", ""),
    reason="limits the address space, which takes Linux and no AddressSanitizer",
)


@pytest.fixture(autouse=True)
def _on_cpp():
    with ck.use_backend("cpp"):
        yield


@pytest.fixture
def two_threads():
    """The worker exists, and keeps denormals, before the test changes the caller's mode."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    F.global_pool(torch.ones(2, 64, 32, 32), "avg")
    yield
    torch.set_flush_denormal(False)
    torch.set_num_threads(threads)


def flush_denormals(mode):
    if not torch.set_flush_denormal(mode):
        pytest.skip("this CPU cannot flush denormals")


def run_with_spare_memory(setup, limited, megabytes):
    """Runs `limited` in a new process that may take only so much more memory than `setup` left."""
    script = f"""
import resource, torch
from chanattn_kernels import functional as F
F.global_pool(torch.ones(1, 1, 8, 8, requires_grad=True), "dct").sum().backward()
{setup}
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + ({megabytes} << 20), resource.RLIM_INFINITY))
{limited}
"""
    return run_python("-c", script, MALLOC_ARENA_MAX="1").stdout


def saved_vectors(case, layout):
    inputs = case.inputs((3, 20, 5, 7), layout=layout)
    torch.manual_seed(0)
    result = case(*inputs)
    return result.grad_fn.saved_tensors[len(result.grad_fn.plan.names) :]


@over(CASES, lambda case: case.function != "channel_attention")
def test_saved_vectors_are_alike_in_both_layouts(case):
    torch.testing.assert_close(saved_vectors(case, "nchw"), saved_vectors(case, "nhwc"))


@over_layouts
@pytest.mark.parametrize("shape", [(2, 3, 9, 20), (2, 17, 1, 11), (2, 50, 13, 1), (3, 75, 30, 33)])
def test_dct_pooling_gives_each_channel_its_basis(two_threads, layout, shape):
    case = CASES["pool-dct"]
    assert_accurate(case, case.inputs(shape, layout=layout))


@needs_plain_malloc
@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
def test_dct_pooling_takes_no_memory_of_the_size_of_a_sample(memory_format):
    # Each sample has over 50 MB.
    setup = f"""
memory = torch.ones(256 * 210 * 280)
strides = lambda h: torch.empty(
    1, 256, h, 280, device="meta", memory_format=torch.{memory_format}).stride()
views = [memory.as_strided((1, 256, h, 280), strides(h)) for h in range(200, 210)]
"""
    limited = "print(sum(F.global_pool(x, 'dct').shape[1] for x in views))"
    assert run_with_spare_memory(setup, limited, 32) == "2560\n"


@over_layouts
@pytest.mark.parametrize("pool", ["max", "avg_max"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("modes", [(True, True), (True, False), (False, True)], ids=str)
def test_denormal_maxima_share_the_whole_gradient(two_threads, layout, pool, sign, modes):
    x = in_layout(sign * DENORMAL * (1 + torch.rand(3, 64, 32, 32)), layout).requires_grad_()
    flush_denormals(modes[0])
    z = F.global_pool(x, pool)
    flush_denormals(modes[1])
    z.sum().backward()
    plane_sums = x.grad.sum((2, 3))
    torch.testing.assert_close(plane_sums, torch.full_like(plane_sums, 1 + (pool == "avg_max")))


@over_layouts
def test_a_block_survives_a_change_of_mode_before_its_backward(two_threads, layout):
    case = CASES["clocal"]
    x, *weights = case.inputs((3, 64, 32, 32), layout=layout)
    x = (DENORMAL * x.detach()).requires_grad_()
    flush_denormals(True)
    y = case(x, *weights)
    flush_denormals(False)
    for gradient in torch.autograd.grad(y.sum(), [x, *weights]):
        assert gradient.isfinite().all()


def test_workers_borrow_the_callers_mode_and_get_their_own_back(two_threads):
    x, gate = torch.full((2, 64, 32, 32), DENORMAL), torch.ones(2, 64)
    flush_denormals(True)
    flushed = F.channel_scale(x, gate)
    flush_denormals(False)
    assert not flushed.view(torch.int32).any()
    assert (x * 1.0).view(torch.int32).all()  # PyTorch's operators run on the same workers.


@over_layouts
@pytest.mark.parametrize("tau", [1e-12, 0.5])
@pytest.mark.parametrize(
    "window", [(18, 1, 9), ((20, 3), (2, 1), (10, 1)), ((2, 17), (1, 3), (0, 8)), (5, LARGEST, 2)]
)
def test_windows_that_reach_past_the_plane(layout, tau, window):
    x = in_layout(torch.randn(2, 3, 5, 7), layout).requires_grad_()
    assert_accurate(lambda x: F.smooth_max_pool2d(x, *window, tau), [x])


@over_layouts
@pytest.mark.parametrize("stride", [1, 7, LARGEST])
@pytest.mark.parametrize("plane", [(1, 1), (5, 7), (400, 500)], ids=str)
def test_the_largest_window_gives_the_planes_maximum(two_threads, layout, stride, plane):
    x = in_layout(torch.randn(2, 3, *plane), layout).requires_grad_()
    y = F.smooth_max_pool2d(x, LARGEST, stride, LARGEST // 2)
    peak = x.amax((2, 3), keepdim=True).expand(2, 3, *[size // stride + 1 for size in plane])
    assert torch.equal(y, peak)
    assert torch.equal(*[torch.autograd.grad(result.sum(), x)[0] for result in (y, peak)])


@over_layouts
@pytest.mark.parametrize("window", [(3, 2, 1), (4, 3, 2)])
def test_very_long_rows_of_few_channels(layout, window):
    x = in_layout(torch.randn(1, 3, 4, 40_000), layout).requires_grad_()
    results = F.smooth_max_pool2d(x, *window), on_reference(F.smooth_max_pool2d, x, *window)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), x)[0] for y in results])


@needs_plain_malloc
def test_the_largest_window_takes_scratch_of_about_the_size_of_x():
    setup = "x = torch.ones(1, 1, 2048, 2048, requires_grad=True)"  # 16 MB.
    limited = f"""
F.smooth_max_pool2d(x, {LARGEST}, {LARGEST}, {LARGEST // 2}).sum().backward()
print(x.grad.sum().item())
"""
    assert run_with_spare_memory(setup, limited, 64) == "1.0\n"


@needs_plain_malloc
def test_scratch_that_cannot_be_allocated_is_a_memory_error():
    limited = f"""
try:
    F.smooth_max_pool2d(x, {LARGEST}, {LARGEST}, {LARGEST // 2})
except MemoryError:
    print("refused")
print(F.global_pool(x, "max").item())
"""
    output = run_with_spare_memory("x = torch.ones(1, 1, 4096, 4096)", limited, 16)
    assert output == "refused\n1.0\n"


@over_layers()
@over_layouts
@pytest.mark.parametrize("samples", [1, 10])
def test_neighbours_give_the_same_bits_in_every_run(two_threads, kind, layout, samples):
    layer, inputs = layer_and_inputs(kind, shape=(samples, 40, 33, 34), layout=layout)
    assert all(map(torch.equal, outcome(layer, inputs), outcome(layer, inputs)))


@over_layouts
@pytest.mark.parametrize("height", [1, 6, 7, 8, 33])
@pytest.mark.parametrize("width", [3, 7, 12, 20])
def test_activated_windows_are_pooled_band_by_band(two_threads, layout, height, width):
    assert_layer_accurate(*layer_and_inputs("gsaca", shape=(2, 100, height, width), layout=layout))


@over_layers(["mbconv", "gsaca"])
@over_layouts
def test_activated_values_too_many_to_keep_are_computed_again(two_threads, kind, layout):
    shape = (2, 28, 101, 103)
    assert_layer_accurate(*layer_and_inputs(kind, "cpu", shape, torch.bfloat16, layout))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_the_last_relu_stops_the_gradients_that_pytorchs_does(dtype):
    values = [0.0, -0.0, 1e-6, -1e-6, 2.0, -2.0, torch.inf, -torch.inf, torch.nan, -torch.nan]
    x = torch.tensor(values, dtype=dtype).repeat(1, 3, 7).requires_grad_()
    results = F.norm_act(x, None, None, post_act="relu"), x.relu()
    assert torch.equal(*[torch.autograd.grad(y, x, torch.ones_like(y))[0] for y in results])


@pytest.mark.parametrize("kind", ["norm_act", ("none", {"shortcut": True, "post_act": "relu"})])
@pytest.mark.parametrize(
    "use", [torch.clone, lambda y: y.T.contiguous(), lambda y: y.sum(0), lambda y: y.sum(1)]
)
def test_a_batch_of_vectors_with_any_upstream_strides(two_threads, kind, use):
    layer, inputs = layer_and_inputs(kind, shape=(301, 130), dtype=torch.float64)
    assert_as_stepwise(layer, inputs, call=lambda layer, *inputs: use(layer(*inputs)))


@over_layers(["mbconv", "norm_act"])
@pytest.mark.parametrize("training", [True, False])
def test_a_norm_with_16_bit_weights_and_statistics(kind, training):
    layer, inputs = layer_and_inputs(kind, dtype=torch.bfloat16)
    layer = layer.bfloat16().train(training)
    found = outcome(layer, inputs)
    with ck.use_backend("reference"):
        torch.testing.assert_close(found, outcome(layer, inputs))
