"""What each mode runs, records and leaves behind."""

import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
from triton.runtime import driver

import chanattn_kernels as ck
import ptxsim
from tests.simulator import kernels
from tests.support.processes import run_python


def test_counts_and_the_table():
    x, y = torch.randn(2049), torch.empty(2048)
    with ptxsim.simulate() as records:
        kernels.copy[2,](x, y, 1)
        kernels.copy[1,](x, y, 1)
    both, one = records
    assert (both.loaded(x), both.loaded(y), both.stored()) == ({4: 8192}, {}, {16: 8192})
    assert both.instructions == 2 * one.instructions > 0
    assert ptxsim.table(records, 2048).splitlines()[1].split()[:2] == ["copy", "2"]


@pytest.mark.parametrize(("megabytes", "second_visit"), [(1, 0), (16, 2)])
def test_only_what_fits_in_l2_is_found_there_again(megabytes, second_visit):
    x, y = torch.randn(megabytes << 18), torch.empty(megabytes << 18)
    ptxsim.flush_l2()
    with ptxsim.simulate(checks_races=False) as records:
        for _ in range(2):
            kernels.copy[len(x) // 1024,](x, y)
    assert [record.dram_bytes / x.nbytes for record in records] == [2, second_visit]
    assert records[0].microseconds > 2 + 2 * x.nbytes / 768e3


def test_ptxas_runs_only_on_demand(monkeypatch):
    monkeypatch.setattr(ptxsim.binaries, "get_cache_manager", None)
    monkeypatch.setattr("triton.backends.nvidia.compiler.CUDABackend.make_cubin", None)
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    x, y = torch.arange(1024, dtype=torch.int16), torch.zeros(1024, dtype=torch.int16)
    with ptxsim.simulate(models_time=False) as records:
        kernels.copy[1,](x, y)
    assert torch.equal(x, y)
    assert math.isnan(records[0].microseconds)


def test_a_real_gpu_never_finds_a_kernel_with_no_binary():
    with ptxsim.compile_only():
        ours = kernels.copy[1,](torch.zeros(1024), torch.zeros(1024))
    real = triton.compile(ours.src, ours.metadata.target)
    assert b".entry copy" in ours.kernel
    assert real.kernel.startswith(b"\x7fELF")


def test_only_some_blocks():
    counter, places = torch.zeros(1, dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
    with ptxsim.simulate(models_time=False, only_blocks=lambda count, _: [count - 1, 7, 7, count]):
        kernels.count_blocks[2, 3, 4](counter, places)
    assert (counter.item(), places.tolist()) == (2, [101, 321, 0, 0])


def test_memory_that_is_not_touched_costs_nothing():
    torch.use_deterministic_algorithms(False)
    x, y = (torch.empty(2**32 + 1024, dtype=torch.uint8) for _ in range(2))
    x[-1024:], y[-1024:] = 5, 0
    with ptxsim.simulate(models_time=False, only_blocks=lambda count, _: [count - 1]):
        kernels.copy[len(x) // 1024,](x, y)
    assert y[-1024:].eq(5).all()


@pytest.mark.parametrize("gpu", ptxsim.TARGETS)
def test_compiling_records_and_runs_nothing(gpu):
    x, y, target = torch.ones(3, 777), torch.zeros(3, 777), ptxsim.TARGETS[gpu]
    with ptxsim.compile_only(gpu) as records:
        kernels.softmax[3,](x, y, 777, 1024)
        properties = driver.active.utils.get_device_properties(driver.active.get_current_device())
    ((name, grid, binary),) = [(record.name, record.grid, record.binary) for record in records]
    assert (name, grid, binary.spilled_bytes, y.any()) == ("softmax", (3, 1, 1), 0, False)
    assert binary.registers > 0
    assert 0 < binary.shared_bytes < properties["max_shared_mem"]
    assert gpu == "mi300x" or f".target sm_{target.arch}" in binary.ptx
    assert properties["multiprocessor_count"] == target.processors
    assert properties["l2_cache_size"] == target.l2_bytes


def test_modes_nest_and_leave_nothing_behind():
    x, y, before = torch.ones(1024), torch.zeros(1024), (driver._active, torch.Tensor.data_ptr)
    with ptxsim.simulate() as records:
        with ptxsim.skip_launches():
            kernels.copy[1,](x, y)
        assert not y.any()
        kernels.copy[1,](x, y)
    assert (len(records), y.all()) == (1, True)
    assert (driver._active, torch.Tensor.data_ptr) == before
    storage = weakref.ref(x.untyped_storage())
    del x
    assert storage() is None


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        (ptxsim.simulate, {"gpu": "mi300x"}, "gpu must be one of"),
        (ptxsim.compile_only, {"gpu": 86}, "gpu must be one of"),
        (ptxsim.simulate, {"only_blocks": range}, "models_time=False"),
    ],
)
def test_bad_arguments(mode, options, message):
    with pytest.raises(ValueError, match=message), mode(**options):
        pass


def test_launches_from_several_threads():
    def work(_):
        for _ in range(20):
            x, y = torch.randn(5, 777), torch.empty(5, 777)
            kernels.softmax[5,](x, y, 777, 1024)
            torch.testing.assert_close(y, x.softmax(1))

    with ptxsim.simulate() as records, ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert len(records) == 80


def test_the_rest_of_pytorch_is_undisturbed():
    block, x = ck.GSACA(8).eval(), torch.randn(2, 8, 5, 7)
    expected = block(x)

    def function(x):
        return block(x) + (x.data_ptr() % 4)

    with ptxsim.simulate() as records:
        assert torch.equal(pickle.loads(pickle.dumps(block))(x), expected)
        assert torch.equal(torch.compile(function, backend="aot_eager")(x), expected)
        assert torch.empty(3, device="meta").data_ptr() == 0
        with pytest.raises(RuntimeError, match="storage"):
            x.to_sparse().data_ptr()
    assert not records


def test_processes_build_side_by_side_and_cpus_apart(tmp_path):
    script = """if True:
        import sys, torch, ptxsim
        from tests.simulator import kernels
        x, y = torch.randn(2, 1024)
        with ptxsim.simulate(models_time=False):
            kernels.copy[1,](x, y)
        assert torch.equal(x, y)
        ptxsim.building._FLAGS += ("-D__ANOTHER_CPU__",)
        assert ptxsim.building._folder.__wrapped__() != ptxsim.building._folder()
    """
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: run_python("-c", script, XDG_CACHE_HOME=tmp_path), range(2)))
    assert len(list(tmp_path.glob("ptxsim/*"))) == 2


@pytest.mark.skipif(not torch.__version__.startswith("2.14."), reason="patches torch 2.14")
def test_inductors_cuda_kernels():
    script = """if True:
        import torch, ptxsim
        from ptxsim.inductor import gpu_code
        def function(x, w):
            return x * torch.sigmoid(x.mean((2, 3)) @ w)[..., None, None]
        x, w = torch.randn(4, 16, 8, 8), torch.randn(16, 16)
        with ptxsim.simulate(checks_races=False) as records, gpu_code() as compile:
            compiled = compile(function)
            compiled(x, w)
            records.clear()
            torch.testing.assert_close(compiled(x, w), function(x, w))
        print(ptxsim.table(records, x.numel()))
    """
    printed = run_python("-c", script).stdout
    assert "library mm" in printed
    assert printed.count("triton_") >= 2
    assert "nan" not in printed
