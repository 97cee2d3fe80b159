"""The direct launch, the names of Triton's that it relies on, and the obstacles."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from triton import knobs
from triton.runtime import driver

import chanattn_kernels as ck
from chanattn_kernels import functional
from chanattn_kernels.backends import planning
from chanattn_kernels.backends import triton as triton_backend
from chanattn_kernels.backends.triton import runtime
from chanattn_kernels.ops import SCALE
from tests.support import stand_in
from tests.support.processes import run_python
from tests.support.stand_in import compile_only
from tests.triton_backend.compiling import without_interpreter

GPU = torch.device("cuda", 0)


def scale_inputs(offset=0):
    return torch.empty(offset + 2 * 16 * 64)[offset:].view(2, 16, 8, 8), torch.empty(2, 16)


def scale(inputs):
    with ck.use_backend("triton"):
        return functional.channel_scale(*inputs)


@without_interpreter
def test_direct_call_passes_what_triton_would():
    inputs, calls = scale_inputs(), []
    plan = triton_backend.plan(SCALE, inputs)
    with compile_only(86, device="convention"), mock.patch.object(stand_in, "_launch") as launch:
        launch.side_effect = lambda *arguments: calls.append(arguments)
        y, _ = plan.forward(inputs, None, False)
        (route,) = plan.routes.values()
        (((tasks, _, loaded),),) = route.launcher.loaded.values()
        (step,) = route.launcher.steps
        loaded.kernel[tasks, 1, 1](None, y, *inputs, step.sizes, step.form)
    ours, theirs = calls
    assert ours[:6] == theirs[:6]
    assert ours[6:9] == (None, None, None)
    assert ours[9:] == tuple(a.data_ptr() if torch.is_tensor(a) else a for a in theirs[9:])
    assert len(ours[9:]) == len(inspect.signature(step.stage.fn).parameters)


def test_tritons_real_launcher_delivers_each_parameter(tmp_path):
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    done = run_python("-m", "tests.triton_backend.mock_cuda", tmp_path, **environment)
    assert int(done.stdout) >= 25  # Launches that were checked.


@without_interpreter
def test_launch_hooks_are_called():
    seen = []
    assert not runtime.is_watched()
    knobs.runtime.launch_enter_hook.add(hook := lambda details: seen.append(details.get()["name"]))
    try:
        with compile_only(86):
            scale(scale_inputs())
    finally:
        knobs.runtime.launch_enter_hook.remove(hook)
    assert seen == ["scale"]


@without_interpreter
def test_one_plan_tells_alignments_and_targets_apart():
    binaries = []
    for arch, offset in [(86, 0), (86, 1), (90, 0), (86, 4)]:
        with compile_only(arch) as launches:
            scale(scale_inputs(offset))
        binaries.append(launches[0].binary)
    assert len(set(binaries[:3])) == 3
    assert binaries[3] == binaries[0]
    assert not any(step.opcode == "LDG.E.128" for step in binaries[1].instructions)


@without_interpreter
def test_launches_on_the_device_of_the_tensors_and_its_stream():
    inputs = scale_inputs()
    plan = triton_backend.plan(SCALE, inputs)
    with compile_only(86, device=0) as launches:
        plan.forward(inputs, None, False)
        (route,) = plan.routes.values()
        route.launcher.device = 1  # As for tensors on "cuda:1".
        driver.active.get_current_stream = lambda device: 100 + device
        plan.forward(inputs, None, False)
        assert driver.active.get_current_device() == 0
    assert [(launch.device, launch.stream) for launch in launches] == [(0, 0), (1, 101)]


@without_interpreter
def test_threads_make_the_first_call_together():
    planning.plans.clear()
    with compile_only(86, device="threads") as launches, ThreadPoolExecutor(4) as threads:
        list(threads.map(scale, [scale_inputs() for _ in range(4)]))
    assert len(launches) == 4
    assert len({launch.binary for launch in launches}) == 1


@without_interpreter
def test_an_error_in_a_kernel_is_not_hidden():
    failure = mock.patch.object(stand_in, "_launch", side_effect=RuntimeError("illegal address"))
    with compile_only(86, device="failing"), failure, pytest.raises(RuntimeError, match="illegal"):
        scale(scale_inputs())


@without_interpreter
def test_cpu_tensors_need_the_interpreter_or_a_stand_in():
    cpu = torch.device("cpu")
    assert not runtime.INTERPRETED
    assert "interpreter" in triton_backend.obstacle(cpu, torch.float32)
    assert "mps" in triton_backend.obstacle(torch.device("mps"), torch.float32)
    with compile_only(86):
        assert triton_backend.obstacle(cpu, torch.float32) is None


@pytest.mark.parametrize(
    ("capability", "dtype", "reason"),
    [
        ((6, 1), torch.float32, "capability 6.1"),
        ((7, 5), torch.bfloat16, "8.0 for torch.bfloat16"),
        ((7, 5), torch.float16, None),
        ((8, 6), torch.bfloat16, None),
    ],
)
@without_interpreter
def test_old_cards(capability, dtype, reason):
    runtime._launcher_obstacle.cache_clear()
    with compile_only(86), mock.patch("torch.cuda.get_device_capability", return_value=capability):
        found = triton_backend.obstacle(GPU, dtype)
    assert found is None if reason is None else reason in found


@without_interpreter
def test_triton_that_cannot_build_its_launcher():
    def reason():
        runtime._launcher_obstacle.cache_clear()
        with mock.patch("torch.cuda.get_device_capability", return_value=(8, 6)):
            return triton_backend.obstacle(GPU, torch.float32)

    failure = RuntimeError("Failed to find C compiler")
    with mock.patch.object(type(driver), "active", mock.PropertyMock(side_effect=failure)):
        assert "cannot build its launcher (Failed to find C compiler)" in reason()
    with compile_only(86), mock.patch.dict("os.environ", {"PATH": "", "CC": ""}):
        assert "no C compiler" in reason()
