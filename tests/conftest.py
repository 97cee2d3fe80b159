"""One suite for all back ends. Triton runs on the GPU if there is one, else in the simulator."""

import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support.backends import running_on
from tests.support.cases import HAS_GPU

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # The other workers have the other cores.

torch.backends.cudnn.allow_tf32 = False  # On a GPU, tests compare with its convolutions.

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("many_kernels") and "[triton" in item.name:
            item.add_marker(pytest.mark.large)
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all that was imported.


def pytest_terminal_summary(terminalreporter):
    if HAS_GPU:
        terminalreporter.write_line(f"Triton kernels ran on {torch.cuda.get_device_name()}.")
    else:
        terminalreporter.write_line(
            "No GPU: Triton kernels were compiled, and their PTX ran in the simulator."
        )


@pytest.fixture(autouse=True)
def _seeded_with_poisoned_allocations():
    """Deterministic mode fills fresh tensors with NaN, so an element that no kernel wrote shows."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["cpp", "triton"])
def kernels(request):
    """Runs the test on each kernel back end, and gives the device for its tensors."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=["cpp", "triton", "reference"])
def backend(request):
    """Like `kernels`, with the reference too."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture
def triton_device():
    """Like `kernels`, with Triton alone."""
    with running_on("triton") as device:
        yield device
