"""The backward may get other tensors than the forward saw, and no kernel may trust them."""

import pytest
import torch
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.baselines import plain_form
from tests.support.cases import (
    CASES,
    MAIN_CASES,
    MODULES,
    in_layout,
    module_and_input,
    over,
    over_layouts,
    takes_feature_map,
)
from tests.test_tensors import offset, sliced, transposed
from tests.test_training import results

pytestmark = pytest.mark.sanitized

FUSED_BLOCKS = ["GSACA", "MECA-adaptive", "CLocal", "SqueezeExcite", "ECA", "FCA"]
over_blocks = pytest.mark.parametrize("name", FUSED_BLOCKS)


def negated(tensor):
    """The same values, through the negative bit."""
    return torch._neg_view(-tensor) if tensor.is_floating_point() else tensor


def other_layout(tensor):
    return in_layout(tensor, "nhwc" if tensor.is_contiguous() else "nchw")


def gradients_with(hooks, case, inputs):
    def hooked(*tensors):
        with hooks:
            return case(*tensors)

    return results(hooked, inputs)


@over(MAIN_CASES)
@over_layouts
@pytest.mark.parametrize("unpack", [other_layout, sliced, transposed, negated, torch.clone])
def test_a_hook_that_returns_the_same_values_in_another_form(kernels, case, layout, unpack):
    inputs = case.inputs(device=kernels, layout=layout)
    found = gradients_with(saved_tensors_hooks(torch.detach, unpack), case, inputs)
    torch.testing.assert_close(found, results(case, inputs))


@over({name: MAIN_CASES[name] for name in ("gsaca", "around-ghp")})
def test_a_hook_that_returns_an_odd_address(kernels, case):
    inputs = case.inputs(device=kernels, layout="nhwc")
    found = gradients_with(saved_tensors_hooks(torch.detach, offset), case, inputs)
    torch.testing.assert_close(found, results(case, inputs))


@over(MAIN_CASES, takes_feature_map)
def test_offloading_a_channels_last_input(kernels, case):
    inputs = case.inputs(device=kernels, layout="nhwc")
    found = gradients_with(save_on_cpu(pin_memory=True), case, inputs)
    torch.testing.assert_close(found, results(case, inputs))


@over({name: MAIN_CASES[name] for name in ("gsaca", "clocal", "around-ghp")})
def test_hooks_around_a_traced_graph(kernels, case):
    inputs = case.inputs(device=kernels, layout="nhwc")
    torch.compiler.reset()
    compiled = torch.compile(lambda *t: case(*t), backend="aot_eager", fullgraph=True)
    found = gradients_with(saved_tensors_hooks(torch.detach, other_layout), compiled, inputs)
    torch.testing.assert_close(found, results(case, inputs))


@over(MAIN_CASES)
@over_layouts
def test_data_swapped_for_other_strides(kernels, case, layout):
    inputs = case.inputs(device=kernels, layout=layout)
    expected = results(case, inputs)
    torch.manual_seed(0)
    y = case(*inputs)
    for tensor in inputs:
        tensor.data = transposed(tensor.data)
    torch.testing.assert_close(torch.autograd.grad(y, inputs, y.detach().cos()), expected[1:])


@over_blocks
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_a_model_converted_before_the_backward_is_an_error(kernels, name, dtype):
    module, x = module_and_input(name, kernels)
    y = module(x)
    module.to(dtype)
    with pytest.raises(RuntimeError, match=f"must keep the shape, dtype .* got .*{dtype}"):
        y.sum().backward()


@over_blocks
def test_a_resized_weight_is_an_error(kernels, name):
    module, x = module_and_input(name, kernels)
    y = module(x)
    weight = next(module.parameters())
    weight.data = weight.data[:1].clone()
    with pytest.raises(RuntimeError, match="must keep the shape"):
        y.sum().backward()


@over(MAIN_CASES)
@pytest.mark.parametrize(
    "spoil", [torch.Tensor.half, lambda t: t.flatten()[:1]], ids=["dtype", "size"]
)
def test_a_hook_that_spoils_any_one_saved_tensor_is_an_error(kernels, case, spoil):
    inputs, saved = case.inputs(device=kernels), []
    if case.function == "channel_attention":  # Its excitation saves tensors of its own.
        case, inputs = lambda x: ck.functional.channel_attention(x, lambda z: z + 1), inputs[:1]
    gradients_with(saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t), case, inputs)
    for victim in (index for index, tensor in enumerate(saved) if tensor.numel() > 1):
        numbers = iter(range(len(saved)))
        hooks = saved_tensors_hooks(
            lambda t, n=numbers, v=victim: spoil(t) if next(n) == v else t, lambda t: t
        )
        with pytest.raises(RuntimeError, match="must keep the shape, dtype and device"):
            gradients_with(hooks, case, inputs)


@over_blocks
@pytest.mark.parametrize("kept_bytes", [0, 16])
@pytest.mark.parametrize("when", ["forward", "backward"])
def test_an_offset_view_of_freed_storage_is_an_error(kernels, name, kept_bytes, when):
    module, x = module_and_input(name, kernels)
    weight = next(module.parameters())
    weight.data = torch.cat((weight.data, weight.data)).chunk(2)[1]
    y = module(x)
    weight.untyped_storage().resize_(kept_bytes)
    with pytest.raises(ValueError, match="storage was freed"):
        module(x) if when == "forward" else y.sum().backward()


@over(MAIN_CASES)
def test_an_upstream_gradient_with_freed_storage_is_an_error(kernels, case):
    y = case(*case.inputs(device=kernels))
    grad = sliced(torch.ones_like(y))
    grad.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        y.backward(grad)


@over(MAIN_CASES)
def test_make_fx_around_the_backward_alone(kernels, case):
    inputs = case.inputs(device=kernels, layout="nhwc")
    y = case(*inputs)

    def backward(grad):
        return torch.autograd.grad(y, inputs, grad, retain_graph=True)

    graph, grad = make_fx(backward)(torch.ones_like(y)), torch.randn_like(y)
    torch.testing.assert_close(list(graph(grad)), list(backward(grad)))


@over(MAIN_CASES)
@pytest.mark.parametrize("bit", ["negative", "zero"])
def test_inputs_with_a_view_bit(kernels, case, bit):
    inputs = case.inputs(device=kernels)
    case(*inputs)  # The plan exists, and has seen none of the bits.
    for index, tensor in enumerate(inputs[: 1 if case.function == "channel_attention" else None]):
        plain = tensor.detach() * (bit == "negative")
        odd = torch._efficientzerotensor(plain.shape, device=kernels)
        found, expected = (
            results(case, [*inputs[:index], t.requires_grad_(), *inputs[index + 1 :]])
            for t in (negated(plain) if bit == "negative" else odd, plain)
        )
        torch.testing.assert_close(found, expected)


@over(CASES, lambda case: case.function != "channel_attention")
def test_what_is_saved_is_written_in_full(kernels, case):
    """Fresh tensors hold NaN in the tests, or the largest integer."""
    y = case(*case.inputs((3, 20, 5, 7), device=kernels))
    for saved in y.grad_fn.saved_tensors:
        assert (saved.isfinite() if saved.is_floating_point() else saved != 2**15 - 1).all()


def flops(function, x, weights):
    with FlopCounterMode(display=False) as forward:
        y = function(x)
    with FlopCounterMode(display=False) as backward:
        torch.autograd.grad(y.sum(), [x, *weights], allow_unused=True)
    return forward.get_total_flops(), backward.get_total_flops()


@pytest.mark.parametrize("name", [name for name in MODULES if name != "ChannelAttention"])
def test_a_flop_counter_gives_the_count_of_the_plain_form(kernels, name):
    module, x = module_and_input(name, kernels, (4, 32, 14, 14))
    weights = list(module.parameters())
    found = flops(module, x, weights)
    assert found == flops(plain_form(module), x, weights)
    assert all(found) == (name not in ("SRM", "GCT") and "Pool" not in name)
