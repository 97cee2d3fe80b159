"""Sizes, initial weights, copies and stored state."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels.modules.base import Block
from tests.support.cases import MODULES, module_and_input, over_modules


@pytest.mark.parametrize(
    ("channels", "width"), [(8, 8), (64, 32), (72, 36), (120, 40), (1009, 1009)]
)
def test_group_widths(channels, width):
    assert (
        ck.GSACA(channels).theta.shape
        == ck.MECA(channels).theta.shape
        == (channels // width, width, width)
    )


@pytest.mark.parametrize(("channels", "taps"), [(1, 3), (64, 3), (128, 5), (1152, 5), (2048, 7)])
def test_eca_filter_lengths(channels, taps):
    assert ck.ECA(channels).weight.shape == (taps,)


def test_numpy_numbers_are_accepted():
    x, block = (
        torch.randn(2, 16, 5, 7),
        ck.MECA(np.int64(16), rd_channels=np.int32(3), tau=np.float32(0.5)),
    )
    assert block(x).shape == x.shape
    pooled = ck.functional.smooth_max_pool2d(x, np.int64(2), tau=np.float32(0.5))
    assert torch.equal(pooled, ck.functional.smooth_max_pool2d(x, 2, tau=0.5))


def test_initial_weights():
    theta, xavier = ck.GSACA(2048).theta, (2 / (32 + 32)) ** 0.5
    assert theta.abs().max() <= 2 * xavier
    assert theta.std().item() == pytest.approx(0.88 * xavier, rel=0.02)  # Cut at two deviations.
    assert ck.CLocal(512).taps.std().item() == pytest.approx((2 / (128 * 64)) ** 0.5, rel=0.05)
    assert ck.MECA(16, fusion="adaptive").alpha.tolist() == [0]
    x = torch.randn(2, 16, 5, 7)
    assert torch.equal(ck.GCT(16)(x), x)
    assert torch.equal(ck.SRM(16)(x), x / 2)


def through_torch_save(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@over_modules
@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save],
    ids=["deepcopy", "pickle", "save"],
)
def test_copies_of_a_used_module_are_independent(kernels, name, clone):
    module, x = module_and_input(name, kernels)
    module(x).sum().backward()
    expected, twin = module.eval()(x), clone(module)
    for weight in module.parameters():
        weight.detach().zero_()
    assert torch.equal(twin(x), expected)


@pytest.mark.parametrize(
    "name", [name for name in ck.modules.__all__ if issubclass(getattr(ck, name), Block)]
)
def test_building_on_meta(name):
    block = getattr(ck, name)
    with torch.device("meta"):
        module = block(64)
    x = torch.randn((2, 64) if block in (ck.GSAMLP, ck.MixedEncoding) else (2, 64, 5, 7))
    assert module(x.to("meta")).shape == x.shape
    module.to_empty(device="cpu")
    twin = block(64)
    for each in (module, twin):
        torch.manual_seed(0)
        each.reset_parameters()
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert torch.equal(module.eval()(x), twin.eval()(x))


def test_every_public_module_is_under_test():
    built = {type(build(16)).__name__ for build in MODULES.values()}
    assert built == set(ck.modules.__all__)
