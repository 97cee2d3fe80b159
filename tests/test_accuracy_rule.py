"""The accuracy rule catches planted faults, and does not fail correct code by chance."""

import pytest
import torch

import chanattn_kernels as ck
from chanattn_kernels.selfcheck import accuracy, upstream
from chanattn_kernels.selfcheck.accuracy import find_errors
from tests.support.cases import CASES, in_layout, over

PLANE_28 = (2, 16, 28, 28)


def with_pooling_term(case, factor):
    """The block, with `factor` times its pooling term in dx, and all else as it should be."""

    def block(x, *weights):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        pooled = wide.detach() + factor * (wide - wide.detach())
        y = case(pooled, *weights)
        gate = (y.detach() * wide.detach()).sum((2, 3)) / wide.detach().square().sum((2, 3))
        direct = (1 - factor) * gate[:, :, None, None] * (wide - wide.detach())
        return (y + direct).to(x.dtype)

    return block


@over({name: CASES[name] for name in ("se", "eca", "gsaca")})
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_dropped_or_halved_pooling_term_fails(case, dtype):
    inputs = case.inputs(PLANE_28, dtype)
    assert not find_errors(case, case, inputs)
    assert not find_errors(with_pooling_term(case, 1), case, inputs)
    for factor in (0, 0.5):
        (message,) = find_errors(with_pooling_term(case, factor), case, inputs)
        assert message.startswith("gradient 0")


def test_a_fault_below_the_rounding_of_the_whole_gradient_is_named():
    case = CASES["se"]
    inputs = case.inputs(PLANE_28, torch.bfloat16)
    (message,) = find_errors(with_pooling_term(case, 0.9), case, inputs)
    assert message.startswith("gradient 0, pooling term: error")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_the_rule_catches_a_small_error_in_a_gradient(dtype):
    case, error = CASES["se"], (4 if dtype == torch.bfloat16 else 40) * torch.finfo(dtype).eps

    def slightly_wrong(x, *weights):
        x.register_hook(lambda grad: grad * (1 + error))
        return case(x, *weights)

    (message,) = find_errors(slightly_wrong, case, case.inputs(dtype=dtype))
    assert message.startswith("gradient 0: error")


@pytest.mark.parametrize("name", ["clocal", "meca-tensor"])
def test_it_catches_an_error_in_a_gradient_of_one_element(name):
    case = CASES[name]

    def slightly_wrong(*inputs):
        inputs[-1].register_hook(lambda grad: grad * (1 + 1e-4))
        return case(*inputs)

    inputs = case.inputs()
    (message,) = find_errors(slightly_wrong, case, inputs)
    assert message.startswith(f"gradient {len(inputs) - 1}: error")


def test_an_equally_good_formula_does_not_fail_by_chance(monkeypatch):
    """Each loses the same digits in one rounding, and either may be lucky."""

    def definition(x):
        return x + 1000 - 1000

    def candidate(x):
        return (1.1 * x + 1000 - 1000) / 1.1

    def failures():
        return sum(bool(find_errors(candidate, definition, [x])) for x in torch.rand(100, 1) + 1)

    assert failures() == 0
    monkeypatch.setattr(accuracy, "FENCE", float("-inf"))
    assert failures() > 0


def test_one_wild_run_of_the_reference_allows_nothing_more():
    case, calls = CASES["se"], []

    def once_wild(*inputs):
        calls.append(inputs[0].dtype)
        return case(*inputs) + (len(calls) == 21)

    (message,) = find_errors(lambda *t: case(*t) + 1e-4, once_wild, case.inputs())
    assert message.startswith("output: error")
    assert len(calls) > 21


def test_a_pass_usually_takes_one_run_of_the_kernels_and_two_of_the_reference():
    case, backends = CASES["gsaca"], []

    def watched(*inputs):
        backends.append(ck.backend_for(inputs[0]))
        return case(*inputs)

    assert not find_errors(watched, watched, case.inputs(dtype=torch.bfloat16))
    assert backends == ["cpp", "reference", "reference"]


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t,
        lambda t: in_layout(t, "nhwc"),
        lambda t: t[:, 1::2],
        lambda t: t[:, :, :1, :1].expand(t.shape),
    ],
    ids=["dense", "channels-last", "sliced", "expanded"],
)
def test_the_thinned_gradient_needs_no_other_kernel(view):
    grad = view(torch.randn(4, 30, 5, 7, dtype=torch.float16) + 10)
    thin = upstream.thinned(grad)
    assert (thin.dtype, thin.stride()) == (grad.dtype, grad.stride())
    assert thin.data_ptr() % 16 == grad.data_ptr() % 16
    assert torch.equal(thin, torch.where(thin == 0, 0, grad))
    assert 0.1 < (thin != 0).float().mean() < 0.4
