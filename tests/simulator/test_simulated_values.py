"""The simulator computes what PyTorch does."""

import pytest
import torch

import ptxsim
from tests.simulator import kernels


@pytest.mark.parametrize("gpu", ptxsim.GPUS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_softmax(gpu, dtype):
    x = torch.randn(5, 777).to(dtype)
    y = torch.empty_like(x)
    with ptxsim.simulate(gpu):
        kernels.softmax[5,](x, y, 777, 1024)
    torch.testing.assert_close(y, x.float().softmax(1).to(dtype))


@pytest.mark.parametrize(
    ("dtype", "precision", "least", "most"),
    [
        (torch.float32, "ieee", 0, 1e-6),
        (torch.float32, "tf32", 1e-4, 2e-3),
        (torch.bfloat16, "ieee", 0, 1e-6),
        (torch.float64, "ieee", 0, 1e-15),
    ],
    ids=str,
)
def test_products_have_the_precision_of_the_hardware(dtype, precision, least, most):
    a, b = torch.randn(2, 32, 32).to(dtype)
    c = torch.empty(32, 32, dtype=torch.promote_types(dtype, torch.float32))
    with ptxsim.simulate():
        kernels.product[1,](a, b, c, precision)
    exact = a.double() @ b.double()
    assert least <= (c - exact).norm() / exact.norm() <= most


def test_bf16_is_rounded_to_nearest_even():
    x = torch.tensor([1.00390625, 1.01171875, 1.007, 1e-39]).repeat(256)
    y = torch.empty_like(x, dtype=torch.bfloat16)
    with ptxsim.simulate():
        kernels.copy[1,](x, y)
    assert torch.equal(y, x.bfloat16())


def test_an_unknown_instruction_is_refused():
    x = torch.zeros(128, dtype=torch.int32)
    with ptxsim.simulate(), pytest.raises(ptxsim.Unsupported, match="brev"):
        kernels.apply_assembly[1,](x, x, "brev.b32 $0, $1;")
