"""The choice of back end, what happens without one, threads and processes."""

import os
import platform
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import chanattn_kernels as ck
from chanattn_kernels.backends import planning, selection
from tests.support.cases import module_and_input
from tests.support.judge import on_reference
from tests.support.processes import run_python


def test_the_default_follows_the_device_and_choices_nest():
    x = torch.empty(1)
    assert (ck.backend_for(x), ck.backend_for(x.to("meta"))) == ("cpp", "reference")
    with ck.use_backend("reference"):
        with ck.use_backend("cpp"):
            assert ck.backend_for(x) == "cpp"
        assert ck.backend_for(x) == "reference"
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(ck.backend_for, x).result() == "cpp"
    assert ck.backend_for(x) == "cpp"


def test_a_chosen_back_end_that_cannot_run_is_an_error():
    with pytest.raises(RuntimeError, match=r"cpp back end cannot take .* only on the CPU"):
        selection.resolve("cpp", torch.device("cuda"), torch.float32)


def test_another_device_gets_the_reference_and_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        names = [selection.resolve(None, torch.device("mps"), torch.float32) for _ in range(2)]
    assert names == ["reference"] * 2
    assert ["mps" in str(warning.message) for warning in caught] == [True]


def test_with_neither_triton_nor_the_extension():
    done = run_python(
        "-W",
        "always::RuntimeWarning",
        "-c",
        """if True:
        import sys, torch
        for name in ("_avx512", "_avx2", "_baseline"):
            sys.modules["chanattn_kernels.backends.cpp." + name] = None
        sys.modules["triton"] = None
        import chanattn_kernels as ck
        x, gate = torch.randn(2, 3, 4, 5), torch.rand(2, 3)
        for _ in range(2):
            assert torch.equal(ck.functional.channel_scale(x, gate), x * gate[:, :, None, None])
            assert ck.backends.selection.resolve(None, torch.device("cuda"), x.dtype) == "reference"
        """,
    )
    assert done.stderr.count("extension is not built") == 1
    assert done.stderr.count("triton back end cannot be imported") == 1


def test_importing_loads_nothing_heavy():
    script = "import sys, chanattn_kernels; print(*sys.modules)"
    loaded = set(run_python("-c", script).stdout.split())
    assert not loaded & {"triton", "torch._dynamo", "timm", "torchvision", "transformers", "monai"}


@pytest.mark.targets
@pytest.mark.skipif(platform.machine() != "x86_64", reason="there is one build")
@pytest.mark.parametrize(("capability", "build"), [("default", "_baseline"), ("avx2", "_avx2")])
def test_older_instruction_sets(capability, build):
    script = """if True:
        import sys, pytest
        from chanattn_kernels.backends.cpp.extension import BUILD
        assert BUILD == sys.argv[1], BUILD
        sys.exit(pytest.main(sys.argv[2:]))
    """
    files = [f"tests/test_{name}.py" for name in ("pooling", "properties", "accuracy")]
    files.append("tests/neighbours/test_values.py")
    options = ["-qx", "-p", "no:cacheprovider", "-k", "not triton and not reference", *files]
    done = run_python("-c", script, build, *options, ATEN_CPU_CAPABILITY=capability)
    assert " passed" in done.stdout


def test_the_extension_does_not_link_pytorch():
    from chanattn_kernels.backends.cpp import extension

    with open(extension.kernels.__file__, "rb") as file:
        image = file.read()
    assert b"libtorch" not in image
    assert b"libc10" not in image


@pytest.mark.sanitized
def test_the_sanitized_build_is_loaded_exactly_when_the_sanitizer_is():
    from chanattn_kernels.backends.cpp import extension

    is_instrumented = b"__asan_report" in Path(extension.kernels.__file__).read_bytes()
    assert is_instrumented == ("libasan" in os.environ.get("LD_PRELOAD", ""))


def test_a_weight_whose_memory_was_freed_is_an_error():
    module, x = module_and_input("GSACA")
    module(x)
    module.w.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        module(x)


def test_threads_that_make_the_first_call_at_once():
    module, x = module_and_input("MECA", shape=(8, 64, 20, 21))
    expected = on_reference(module.eval(), x)
    planning.plans.clear()
    start = threading.Barrier(4)

    def call(_):
        start.wait()
        return [(y := module(x), torch.autograd.grad(y, x, expected)) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        found = [pair for pairs in pool.map(call, range(4)) for pair in pairs]
    for pair in found:
        torch.testing.assert_close(
            pair, (expected, torch.autograd.grad(expected, x, expected, retain_graph=True))
        )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_data_loader_worker():
    x, threads = torch.randn(8, 64, 30, 30), torch.get_num_threads()
    torch.set_num_threads(2)
    expected = ck.functional.global_hierarchical_pool(x)  # The parent has used its thread pool.
    torch.set_num_threads(threads)
    loader = DataLoader(
        [x],
        None,
        num_workers=1,
        collate_fn=ck.functional.global_hierarchical_pool,
        multiprocessing_context="fork",
        timeout=60,
    )
    torch.testing.assert_close(list(loader), [expected])
