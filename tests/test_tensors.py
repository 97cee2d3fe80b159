"""Strides, aliasing and unusual shapes."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import chanattn_kernels as ck
from tests.support.cases import (
    CASES,
    MAIN_CASES,
    in_layout,
    module_and_input,
    over,
    over_layouts,
    over_modules,
    takes_feature_map,
)
from tests.support.judge import assert_accurate

pytestmark = pytest.mark.sanitized


def sliced(t):
    wide = t.new_zeros([2 * size for size in t.shape])
    return wide[(slice(None, None, 2),) * t.dim()].copy_(t)


def cropped(t):
    wide = in_layout(t.new_zeros([size + 1 for size in t.shape]), "nhwc")
    return wide[(slice(1, None),) * t.dim()].copy_(t)


def transposed(t):
    return t.transpose(0, -1).contiguous().transpose(0, -1)


def expanded(t):
    return t[:1].expand(t.shape)


def offset(t):
    return t.new_zeros(t.numel() + 1)[1:].view(t.shape).copy_(t)


def channel_slice(t):
    return torch.cat((t, t), min(1, t.dim() - 1)).narrow(
        min(1, t.dim() - 1), 1, t.shape[min(1, t.dim() - 1)]
    )


VIEWS = [sliced, cropped, transposed, expanded, offset, channel_slice]
over_views = pytest.mark.parametrize("view", VIEWS)


@over(MAIN_CASES)
@over_views
@pytest.mark.many_kernels
def test_views_of_every_input(kernels, case, view):
    inputs = case.inputs(device=kernels)
    case(*inputs)  # A plan for the plain layout must not be reused.
    assert_accurate(case, [view(t.detach()).requires_grad_() for t in inputs])


GRADIENTS = {
    **{view.__name__: view for view in VIEWS},
    "nchw": lambda g: in_layout(g, "nchw"),
    "nhwc": lambda g: in_layout(g, "nhwc"),
    "of_sum": lambda g: g.new_ones(()).expand(g.shape),
    "of_mean": lambda g: g[:, :, :1, :1].expand(g.shape) if g.dim() == 4 else g,
    "negated": lambda g: torch.complex(g, g).conj().imag,
}


@over(MAIN_CASES)
@over_layouts
@pytest.mark.parametrize("view", GRADIENTS)
def test_views_of_the_upstream_gradient(kernels, case, layout, view):
    inputs = case.inputs((2, 20, 5, 7), device=kernels, layout=layout)
    assert_accurate(case, inputs, GRADIENTS[view](torch.randn_like(case(*inputs))))


@over(MAIN_CASES)
def test_a_zero_gradient_that_has_no_memory(kernels, case):
    inputs = case.inputs(device=kernels)
    for gradient in torch.autograd.grad(case(*inputs).sgn().sum(), inputs):
        assert not gradient.any()


@over(MAIN_CASES, takes_feature_map)
@over_layouts
@pytest.mark.parametrize("gradient_layout", ["nchw", "nhwc"])
def test_no_dense_input_is_copied_and_no_arithmetic_is_left_to_pytorch(
    case, layout, gradient_layout
):
    inputs = case.inputs(layout=layout)
    grad = torch.randn_like(case(*inputs))
    grad = in_layout(grad, gradient_layout) if grad.dim() == 4 else grad
    torch.use_deterministic_algorithms(False)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as run:
        y = case(*inputs)
        dx, *_ = torch.autograd.grad(y, inputs, grad)
    calls = [event for event in run.events() if event.name.startswith("aten::")]
    if case.function == "channel_attention":  # Its excitation is PyTorch's.
        calls = [event for event in calls if any(len(shape) == 4 for shape in event.input_shapes)]
    allowed = ("empty", "rand", "uniform_", "is_neg", "_is_zerotensor")
    assert calls
    assert not [event.name for event in calls if not any(word in event.name for word in allowed)]
    assert dx.stride() == inputs[0].stride()
    assert in_layout(y, layout).data_ptr() == y.data_ptr() or y.dim() < 4


@over(MAIN_CASES, takes_feature_map)
def test_a_sliced_channels_last_feature_map_stays_channels_last(backend, case):
    x, *rest = case.inputs(device=backend)
    y = case(cropped(x.detach()), *rest)
    assert y.dim() < 4 or y.is_contiguous(memory_format=torch.channels_last)


@over(CASES, takes_feature_map)
@over_layouts
@pytest.mark.parametrize("shape", [(2, 16, 1, 1), (2, 1, 5, 7)], ids=str)
@pytest.mark.many_kernels
def test_ambiguous_layouts(kernels, case, layout, shape):
    x, *rest = case.inputs(shape, device=kernels)
    memory = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    x = torch.empty_like(x, memory_format=memory).copy_(x.detach())
    assert_accurate(case, [x.requires_grad_(), *rest])


@over(MAIN_CASES)
@over_layouts
def test_backward_changes_none_of_its_inputs(kernels, case, layout):
    inputs = case.inputs(device=kernels, layout=layout)
    y = case(*inputs)
    y = y + inputs[0] if y.shape == inputs[0].shape else y
    grad = torch.randn(y.shape, device=kernels)
    before = [t.detach().clone() for t in (grad, *inputs)]
    y.backward(grad)
    assert all(map(torch.equal, before, (grad, *inputs)))


@over(MAIN_CASES)
def test_in_place_ops_on_the_result_and_backward_twice(kernels, case):
    def residual(*inputs):
        y = case(*inputs)
        y += 0.1
        return y.relu_()

    inputs = case.inputs(device=kernels)
    assert_accurate(residual, inputs)
    loss = residual(*inputs).sum()
    first, second = (torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


@over(MAIN_CASES)
def test_an_input_changed_before_backward_is_an_error(kernels, case):
    leaf, *rest = case.inputs(device=kernels)
    x = leaf.clone()
    y = case(x, *rest)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@over(MAIN_CASES, takes_feature_map)
@over_layouts
@pytest.mark.many_kernels
def test_fp16_sums_do_not_overflow(kernels, case, layout):
    x, *rest = case.inputs((1, 8, 256, 256), torch.float16, kernels, layout, torch.float32)
    for level in (1, 60000):
        inputs = [torch.full_like(x, level).requires_grad_(), *[t.detach() / 8 for t in rest]]
        assert case(*inputs).isfinite().all()
        if level == 1:
            assert_accurate(case, inputs)
        else:
            assert_accurate(case, [t.detach() for t in inputs])


@over(CASES)
def test_an_empty_batch(backend, case):
    inputs = case.inputs((0, 16, 5, 7), device=backend)
    y = case(*inputs)
    assert y.shape == (0, *case(*case.inputs(device=backend)).shape[1:])
    for tensor, gradient in zip(inputs, torch.autograd.grad(y.sum(), inputs), strict=True):
        assert torch.equal(gradient, torch.zeros_like(tensor))


@over_modules
def test_modules_take_an_empty_batch(backend, name):
    module, x = module_and_input(name, backend, (0, 16, 5, 7))
    y = module.eval()(x)
    y.sum().backward()
    assert y.shape[:2] == (0, 16)
    assert not any(weight.grad.any() for weight in module.parameters())


@over_modules
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_modules_keep_a_bad_pixel_in_its_sample(kernels, name, value):
    module, x = module_and_input(name, kernels)
    with torch.no_grad():
        x.view(2, 16, -1)[0, 5, 0] = value
    results = []
    for chosen in (ck.backend_for(x), "reference"):
        with ck.use_backend(chosen):
            y = module.eval()(x)
        results.append((y, *torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*results, equal_nan=True)
    assert all(t[1].isfinite().all() for t in results[0])


class Tagged(torch.Tensor):
    pass


@over(MAIN_CASES)
def test_a_tensor_subclass_keeps_its_type(kernels, case):
    x, *rest = case.inputs(device=kernels)
    torch.manual_seed(0)
    expected = case(x, *rest)
    torch.manual_seed(0)
    y = case(x.as_subclass(Tagged), *rest)
    assert type(y) is Tagged
    torch.testing.assert_close(y.as_subclass(torch.Tensor), expected)
