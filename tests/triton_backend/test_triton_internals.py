"""What no public call can show without a second GPU or a huge tensor."""

import itertools
from unittest import mock

import torch
from chanattn_kernels.backends.triton.kernels.arithmetic import reciprocal
from triton.runtime import driver

from chanattn_kernels.backends import triton as triton_backend
from chanattn_kernels.ops import SCALE
from tests.support.backends import compiling_for


def test_launches_on_the_device_of_the_tensors_and_its_stream():
    inputs = torch.empty(2, 16, 8, 8), torch.empty(2, 16)
    with (
        compiling_for("a5000") as launches,
        mock.patch.object(driver.active, "get_current_stream", lambda device: f"on {device}"),
    ):
        plan = triton_backend.plan(SCALE, inputs)
        plan.forward(inputs, None, False)
        (route,) = plan.routes.values()
        route.launcher.device = "other"  # As for tensors on "cuda:1".
        plan.forward(inputs, None, False)
        assert driver.active.get_current_device() == "a5000"
    found = [(launch.device, launch.stream) for launch in launches]
    assert found == [("a5000", "on a5000"), ("other", "on other")]


def test_reciprocals_divide_exactly():
    divisors = [*range(1, 300), 65535, 2**20 + 1, 2**30 - 1, 2**31 - 1]
    for divisor, near in itertools.product(divisors, (0, 2**16, 2**31 - 1)):
        shift, multiplier = divmod(reciprocal(divisor), 2**32)
        edge = near // divisor * divisor
        for index in (max(edge - 1, 0), edge, near):
            assert index * multiplier >> shift == index // divisor
