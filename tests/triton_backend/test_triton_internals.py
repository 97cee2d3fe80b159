"""What no public call can show without a second GPU or a huge tensor."""

import contextlib
import itertools
from unittest import mock

import torch
from triton.runtime import driver

from chanattn_kernels import functional
from chanattn_kernels.backends import planning
from chanattn_kernels.backends.triton.arithmetic import magic_number
from tests.support.backends import compiling_for


@contextlib.contextmanager
def switched_to(device):
    """Stands in for `torch.cuda.device`, the one way back that makes no context on GPU 0."""
    with mock.patch.object(driver.active, "_device", device):
        yield


def test_launches_on_the_device_of_the_tensors_and_its_stream():
    inputs = torch.empty(2, 16, 8, 8), torch.empty(2, 16)
    with (
        compiling_for("a5000") as launches,
        mock.patch.object(driver.active, "get_current_stream", lambda device: f"on {device}"),
        mock.patch.object(driver.active, "set_current_device", None),
        mock.patch("torch.cuda.device", switched_to),
    ):
        functional.channel_scale(*inputs)
        (plan,) = planning.plans.values()
        ((launcher, _),) = plan.kernels.runs.values()
        launcher.gpu = "other"  # As for tensors on "cuda:1".
        functional.channel_scale(*inputs)
        assert driver.active.get_current_device() == "a5000"
    found = [(launch.device, launch.stream) for launch in launches]
    assert found == [("a5000", "on a5000"), ("other", "on other")]


def test_magic_numbers_divide_exactly():
    divisors = [*range(1, 300), 65535, 2**20 + 1, 2**30 - 1, 2**31 - 1]
    for divisor, near in itertools.product(divisors, (0, 2**16, 2**31 - 1)):
        shift, multiplier = divmod(magic_number(divisor), 2**32)
        edge = near // divisor * divisor
        for index in (max(edge - 1, 0), edge, near):
            assert index * multiplier >> shift == index // divisor
