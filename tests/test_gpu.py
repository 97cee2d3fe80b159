"""What only a GPU can show. Without one, these are skipped."""

import pytest
import torch

import chanattn_kernels as ck
from tests.support.cases import CASES, MAIN_CASES, over, over_layouts
from tests.support.judge import assert_accurate
from tests.test_training import results

pytestmark = pytest.mark.gpu

SHAPE = (32, 96, 28, 28)


def captured(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        return graph, function()


def test_the_default_is_triton():
    assert ck.backend_for(torch.empty(1, device="cuda")) == "triton"


@over(CASES, lambda case: not case.options.get("training"))
def test_graph_replay_follows_new_values(case):
    inputs = case.inputs(device="cuda")

    def step():
        y = case(*inputs)
        return y.detach(), *torch.autograd.grad(y, inputs, y.detach())

    graph, found = captured(step)
    inputs[0].detach().normal_()
    graph.replay()
    assert all(map(torch.equal, found, step()))


@over({name: CASES[name] for name in ("gsaca", "meca")})
def test_each_replay_draws_afresh(case):
    inputs = [t.detach() for t in case.inputs(device="cuda")]
    graph, y = captured(lambda: case(*inputs))
    sums = set()
    for _ in range(30):
        graph.replay()
        sums.add(y.double().sum().item())
    assert len(sums) == 2 if case.function == "meca" else len(sums) > 10


@over(MAIN_CASES)
def test_a_side_stream(case):
    x, *rest = inputs = case.inputs(SHAPE, device="cuda")
    expected, late = results(case, inputs), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # A kernel on another stream would run now, and read zeros.
        found = results(case, [late.copy_(x.detach()).requires_grad_(), *rest])
    torch.cuda.synchronize()
    assert all(map(torch.equal, found, expected))


@over(MAIN_CASES)
def test_no_host_synchronisation(case):
    inputs = case.inputs(device="cuda")
    expected = results(case, inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = results(case, inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, found, expected))


@over(MAIN_CASES)
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(case):
    assert_accurate(case, case.inputs(device="cuda:1"))
    assert torch.cuda.current_device() == 0


@over({name: CASES[name] for name in ("gsaca", "meca", "clocal", "se", "eca")})
@over_layouts
def test_a_thousand_repeats_beside_a_busy_stream(case, layout):
    inputs = case.inputs(SHAPE, torch.bfloat16, "cuda", layout, torch.float32)
    first, busy, other = (
        results(case, inputs),
        torch.randn(2048, 2048, device="cuda"),
        torch.cuda.Stream(),
    )
    other.wait_stream(torch.cuda.current_stream())
    for _ in range(1000):
        with torch.cuda.stream(other):
            busy @ busy
        assert all(map(torch.equal, results(case, inputs), first))
