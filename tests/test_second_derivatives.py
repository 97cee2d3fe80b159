"""At a tiny τ the shares of Eq. 4 are constants, as in `amax`. At a larger τ they are not."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import chanattn_kernels as ck
from chanattn_kernels import functional
from tests.support.cases import over_dtypes

over_strides = pytest.mark.parametrize("stride", [3, 2])


def amax_pool(x, stride=3):
    padded = F.pad(x, (1, 1, 1, 1), value=-math.inf)
    return padded.unfold(2, 3, stride).unfold(3, 3, stride).amax((4, 5))


def penalty_gradient(function, x):
    (dx,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), x)[0]


@over_dtypes
@over_strides
@pytest.mark.parametrize("tau", [1e-30, 1e-12, 4e-12])
def test_a_penalty_at_ties_is_that_of_amax(backend, dtype, stride, tau):
    x = torch.randn(2, 3, 8, 9).round().to(backend, dtype).requires_grad_()
    found = penalty_gradient(lambda x: functional.smooth_max_pool2d(x, 3, stride, 1, tau), x)
    wide = torch.promote_types(dtype, torch.float32)
    expected = penalty_gradient(lambda x: amax_pool(x.to(wide), stride).to(dtype), x)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
def test_the_hessian_of_near_ties_has_their_true_shares_as_constants(dtype, outer, inner):
    def loss(x):
        return (functional.global_hierarchical_pool(x.view(1, 1, 2, 2)) + 1).square().sum() / 2

    x = torch.tensor([0, 1e-13, 1e-13, -2e-12], dtype=dtype)
    shares = torch.softmax(x / 1e-12, 0)
    torch.testing.assert_close(inner(loss)(x), shares)
    torch.testing.assert_close(outer(inner(loss))(x), shares.outer(shares))
    torch.testing.assert_close(torch.autograd.functional.hessian(loss, x), shares.outer(shares))


@pytest.mark.parametrize("tau", [5e-12, 1e-3, 1.0])
def test_a_larger_tau_has_the_exact_hessian(backend, tau):
    def pool(x):
        return functional.global_hierarchical_pool(x.view(1, 1, 2, 2), tau).sum()

    x = tau * torch.tensor([1, 1, 0.5, -4], dtype=torch.float64, device=backend)
    shares = torch.softmax(x / tau, 0)
    expected = shares.diag() - shares.outer(shares)
    torch.testing.assert_close(tau * torch.autograd.functional.hessian(pool, x), expected)
    torch.testing.assert_close(tau * torch.func.hessian(pool)(x), expected)


@over_strides
def test_clear_winners_have_no_noise_of_size_one_over_tau(backend, stride):
    x = torch.randn(2, 3, 8, 9, device=backend, requires_grad=True)
    torch.testing.assert_close(
        penalty_gradient(lambda x: functional.smooth_max_pool2d(x, 3, stride, 1, 1e-11), x),
        penalty_gradient(lambda x: amax_pool(x, stride), x),
    )


@pytest.mark.parametrize(
    ("dtype", "flat"), [(torch.bfloat16, False), (torch.float32, True)], ids=["bf16", "flat"]
)
def test_an_r1_penalty(backend, dtype, flat):
    stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.LeakyReLU(0.2)).to(backend, dtype)
    block = ck.GSACA(32, device=backend).eval()
    image = torch.randn(4, 3, 14, 14, device=backend, dtype=dtype)
    if flat:
        image[:, :, 5:] = 0.5

    def with_amax(x):
        wide = x.float()
        logits = ck.reference.gsamlp(amax_pool(wide).mean((2, 3)), *block.parameters())
        return (wide * torch.sigmoid(logits)[:, :, None, None]).to(dtype)

    def weight_gradient(attend):
        score = attend(stem(image.requires_grad_())).float().mean((2, 3)).sum()
        (slope,) = torch.autograd.grad(score, image, create_graph=True)
        return torch.autograd.grad(slope.float().square().sum(), stem[0].weight)[0]

    found, expected = weight_gradient(block), weight_gradient(with_amax)
    assert (found - expected).norm() <= (1 if dtype == torch.bfloat16 else 8) * (
        torch.finfo(dtype).eps * expected.norm()
    )
