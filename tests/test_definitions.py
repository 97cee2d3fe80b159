"""The reference against the papers' formulas, written out another way."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F

import chanattn_kernels as ck
from chanattn_kernels import functional, reference
from chanattn_kernels.backends.reference.pooling import DCT_FREQUENCIES
from chanattn_kernels.selfcheck.baselines import plain_form
from tests.support.cases import CASES, MODULES, module_and_input, over
from tests.support.judge import on_reference


def doubles(name, shape=(2, 24, 5, 7)):
    return CASES[name].inputs(shape, torch.float64)


def dense(weight):
    return torch.block_diag(*weight)


def test_the_two_apis_have_the_same_signatures():
    assert functional.__all__ == reference.__all__
    for name in functional.__all__:
        assert inspect.signature(getattr(functional, name)) == inspect.signature(
            getattr(reference, name)
        )


@over(CASES)
def test_the_reference_back_end_is_the_reference(case):
    inputs = case.inputs()
    torch.manual_seed(0)
    expected = case(*inputs, api=reference)
    torch.manual_seed(0)
    assert torch.equal(on_reference(case, *inputs), expected)


def test_grouped_linear_and_its_shuffle():
    z, weight = doubles("grouped")
    product = z @ dense(weight).T
    torch.testing.assert_close(reference.grouped_linear(z, weight), product)
    shuffled = torch.channel_shuffle(product[:, :, None], len(weight))[:, :, 0]
    torch.testing.assert_close(reference.grouped_linear(z, weight, shuffle=True), shuffled)


def test_algo_1():
    z, theta, omega, w = doubles("gsamlp")
    g = torch.sigmoid(z @ dense(omega).T)
    mixed = torch.channel_shuffle((z * (1 - g) + z @ dense(theta).T * g)[:, :, None], len(w))
    torch.testing.assert_close(reference.gsamlp(z, theta, omega, w), mixed[:, :, 0] @ dense(w).T)


def test_algo_2():
    z, w1, w2, w3, theta = inputs = doubles("mixed")
    u, v = (
        torch.sigmoid((z @ w2.T * torch.sigmoid(z @ w1.T)) @ w3.T),
        torch.sigmoid(z @ dense(theta).T),
    )
    expected = {"random": (u + v) / 2, "avg": (u + v) / 2, "mlp": u, "grouped": v, "mul": u * v}
    for fusion, gate in [*expected.items(), (torch.tensor(0.25), 0.75 * u + 0.25 * v)]:
        torch.testing.assert_close(reference.mixed_encoding(*inputs, fusion=fusion), gate)


@pytest.mark.parametrize("channels", [7, 24, 32])
def test_clocal_unfolded(channels):
    x, mix, mix_bias, taps, bias = inputs = doubles("clocal", (2, channels, 5, 7))
    h = F.conv1d(torch.stack((x.mean((2, 3)), x.amax((2, 3))), 1), mix[:, :, None], mix_bias)
    k = taps.shape[1]
    logits = F.conv1d(F.pad(h, ((k - 1) // 2, k // 2)), taps[None], bias)
    torch.testing.assert_close(
        reference.clocal(*inputs), x * torch.sigmoid(logits)[:, 0, :, None, None]
    )


@pytest.mark.parametrize("size", [(7, 7), (3, 5), (16, 23)])
@pytest.mark.parametrize("grid", [7, 14, 16])
def test_dct_pooling_unfolded(size, grid):
    def cosine(frequency):
        wave = torch.cos(
            math.pi * frequency * (grid // 7) * (torch.arange(grid).double() + 0.5) / grid
        )
        return wave / wave.norm()

    (x,) = doubles("ghp", (2, 24, *size))
    rows, columns = DCT_FREQUENCIES
    bases = [cosine(rows[16 * c // 24]).outer(cosine(columns[16 * c // 24])) for c in range(24)]
    expected = (F.adaptive_avg_pool2d(x, grid) * torch.stack(bases)).sum((2, 3))
    torch.testing.assert_close(reference.global_pool(x, "dct", grid=grid), expected)


@pytest.mark.parametrize(
    "name", [name for name in MODULES if name not in ("MECA-adaptive", "ChannelAttention")]
)
def test_modules_against_their_plain_forms(name):
    module, x = module_and_input(name)
    torch.testing.assert_close(module.eval()(x), plain_form(module)(x))


def test_variance_is_zero_on_one_position(backend):
    x = torch.randn(2, 3, 1, 1, device=backend)
    assert torch.equal(
        functional.global_pool(x, "moments"), torch.stack((x, 0 * x), 1).view(2, 2, 3)
    )


def test_hierarchical_pooling_with_its_own_average():
    (x,) = doubles("ghp", (2, 3, 12, 13))
    expected = F.avg_pool2d(F.max_pool2d(x, 3, 2, 1), 2)
    torch.testing.assert_close(ck.HierarchicalPool2d(3, 2, 1, avg_kernel_size=2)(x), expected)
    torch.testing.assert_close(
        ck.HierarchicalPool2d(3, 3, 1, 0.5)(x), ck.GlobalHierarchicalPool2d(0.5)(x)
    )
