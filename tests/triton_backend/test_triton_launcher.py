"""The direct launch, and the obstacles to using Triton."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from triton import knobs
from triton.runtime import driver

import chanattn_kernels as ck
import ptxsim
from chanattn_kernels import functional
from chanattn_kernels.backends import planning
from chanattn_kernels.backends import triton as triton_backend
from tests.support.backends import compiling_for, simulating
from tests.support.cases import CASES
from tests.support.judge import on_reference
from tests.support.processes import run_python
from tests.test_training import results
from tests.triton_backend import mock_cuda

GPU = torch.device("cuda", 0)


def scale_inputs(offset=0):
    return torch.randn(offset + 2 * 16 * 64)[offset:].view(2, 16, 8, 8), torch.randn(2, 16)


def test_tritons_real_launcher_delivers_each_parameter(tmp_path):
    environment = mock_cuda.build(tmp_path)
    done = run_python("-m", "tests.triton_backend.real_launcher", **environment)
    assert int(done.stdout) >= 10  # Five cases, in both directions.


def test_launch_hooks_see_each_launch_and_change_nothing():
    case, seen = CASES["gsaca"], []
    with simulating() as direct:
        expected = results(case, case.inputs())
    knobs.runtime.launch_enter_hook.add(hook := lambda details: seen.append(details.get()["name"]))
    try:
        with simulating() as watched:
            found = results(case, case.inputs())
    finally:
        knobs.runtime.launch_enter_hook.remove(hook)
    assert seen == [launch.name for launch in direct]
    assert [(one.binary, one.grid) for one in watched] == [(one.binary, one.grid) for one in direct]
    assert all(map(torch.equal, found, expected))


def test_one_plan_tells_alignments_and_targets_apart():
    binaries = []
    with simulating():
        for gpu, offset in [("a5000", 0), ("a5000", 1), ("h100", 0), ("a5000", 4)]:
            x, gate = scale_inputs(offset)
            with ptxsim.simulate(gpu, models_time=False) as launches:
                assert torch.equal(functional.channel_scale(x, gate), x * gate[..., None, None])
            (launch,) = launches
            assert set(launch.loaded(x)) == {4 if offset % 4 else 16}
            binaries.append(launch.binary)
    assert len(set(binaries[:3])) == 3
    assert binaries[3] == binaries[0]


def test_each_launch_takes_the_current_stream():
    with compiling_for("a5000") as launches:
        for stream in (7, 8):
            with mock.patch.object(driver.active, "get_current_stream", return_value=stream):
                functional.channel_scale(*scale_inputs())
    assert [launch.stream for launch in launches] == [7, 8]


def test_threads_make_the_first_call_together(triton_device):
    case, start = CASES["meca-eval"], threading.Barrier(4)
    inputs = case.inputs((3, 88, 11, 13), device=triton_device)
    planning.plans.clear()

    def call(_):
        start.wait()
        with ck.use_backend("triton"):
            return results(case, inputs)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(call, range(4)))
    expected = results(case, inputs)
    torch.testing.assert_close(expected[0], on_reference(case, *inputs))
    for tensors in found:
        assert all(map(torch.equal, tensors, expected))


def test_an_error_in_a_kernel_is_not_hidden():
    failure = mock.Mock(side_effect=RuntimeError("illegal address"))
    with simulating(only_blocks=failure), pytest.raises(RuntimeError, match="illegal"):
        functional.channel_scale(*scale_inputs())


def test_cpu_tensors_need_the_simulator():
    cpu = torch.device("cpu")
    assert "CPU tensors" in triton_backend.obstacle(cpu, torch.float32)
    assert "mps" in triton_backend.obstacle(torch.device("mps"), torch.float32)
    with ptxsim.compile_only():
        assert triton_backend.obstacle(cpu, torch.float32) is None


@pytest.mark.parametrize(
    ("hip", "capability", "dtype", "reason"),
    [
        (None, (6, 1), torch.float32, "capability 6.1"),
        (None, (7, 5), torch.bfloat16, "8.0 for torch.bfloat16"),
        (None, (7, 5), torch.float16, None),
        (None, (8, 6), torch.bfloat16, None),
        ("6.4", (6, 1), torch.bfloat16, None),  # ROCm's numbers are not compute capabilities.
    ],
)
def test_old_gpus(hip, capability, dtype, reason, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    with ptxsim.compile_only():
        found = triton_backend.obstacle(GPU, dtype)
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        (
            "type(driver).active = mock.PropertyMock(side_effect=RuntimeError('no header'))",
            "cannot build its launcher (no header)",
        ),
        ("stack.enter_context(ptxsim.compile_only())", "find C compiler"),
    ],
)
def test_triton_that_cannot_build_its_launcher(setting, reason):
    """In a new process, since the answer is remembered."""
    script = f"""if True:
        import contextlib, os, torch, ptxsim
        from unittest import mock
        from triton.runtime import driver
        from chanattn_kernels.backends.triton import obstacle
        os.environ.pop("CC", None)
        torch.cuda.get_device_capability = lambda *_: (8, 6)
        with contextlib.ExitStack() as stack:
            {setting}
            print(obstacle(torch.device("cuda", 0), torch.float32))
    """
    assert reason in run_python("-c", script, PATH="").stdout
