"""A block with its neighbours gives what the steps give one by one."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import chanattn_kernels as ck
from chanattn_kernels.ops import PRE_ACTIVATIONS
from tests.support.cases import MODULES, in_layout, over_layouts
from tests.support.judge import as_function
from tests.support.layers import (
    ALL_LAYERS,
    LAYERS,
    MORE_LAYERS,
    assert_as_stepwise,
    assert_layer_accurate,
    layer_and_inputs,
    outcome,
    over_layers,
)
from tests.test_gradcheck import reseeded
from tests.test_tensors import GRADIENTS

pytestmark = pytest.mark.sanitized

over_modes = pytest.mark.parametrize("training", [True, False], ids=["training", "evaluation"])
EVERYTHING = {"pre_act": "silu", "shortcut": True, "scales": True, "post_act": "relu"}
OTHER_BLOCKS = ["SE-max", "CLocal", "SRM", "GCT", "FCA", "CAG", "GSoP", "ChannelAttention"]


@over_layers(ALL_LAYERS)
@over_modes
def test_in_fp64(backend, kind, training):
    layer, inputs = layer_and_inputs(kind, backend, dtype=torch.float64, layout="nhwc")
    assert_as_stepwise(layer.train(training), inputs, steps=2)


@pytest.mark.parametrize("block", OTHER_BLOCKS)
def test_blocks_that_run_beside_their_neighbours(kernels, block):
    assert_as_stepwise(*layer_and_inputs((block, EVERYTHING), kernels, dtype=torch.float64))


def test_every_block_is_tested():
    tested = {*OTHER_BLOCKS, *(block for block, _ in ALL_LAYERS.values()), "SqueezeExcite"}
    assert {name for name in MODULES if name not in tested and "Pool" not in name} == {
        "GSAMLP",
        "MixedEncoding",
        "MECA-adaptive",
    }


@over_layers(LAYERS)
@over_layouts
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_accuracy(kernels, kind, layout, dtype):
    assert_layer_accurate(*layer_and_inputs(kind, kernels, dtype=dtype, layout=layout))


@pytest.mark.parametrize(
    ("kind", "training"), [(kind, False) for kind in ALL_LAYERS] + [(k, True) for k in MORE_LAYERS]
)
@over_layouts
@pytest.mark.many_kernels
def test_accuracy_of_each_combination(kernels, kind, layout, training):
    layer, inputs = layer_and_inputs(kind, kernels, layout=layout)
    assert_layer_accurate(layer.train(training), inputs)


@over_layers(LAYERS)
@over_layouts
@pytest.mark.parametrize("shape", [(2, 6, 57, 58), (37, 20, 2, 3), (5, 7, 1, 1)], ids=str)
@pytest.mark.many_kernels
def test_large_planes_many_samples_and_single_positions(kernels, kind, layout, shape):
    assert_layer_accurate(*layer_and_inputs(kind, kernels, shape, layout=layout))


@over_layers(LAYERS)
@over_layouts
@pytest.mark.parametrize("shape", [(1, 72, 61, 62), (3, 200, 19, 20), (21, 96, 10, 12)], ids=str)
def test_work_shared_between_cpu_threads(kind, layout, shape):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_layer_accurate(*layer_and_inputs(kind, shape=shape, layout=layout))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("act", PRE_ACTIVATIONS)
def test_each_activation(kernels, act):
    layer, (x,) = layer_and_inputs(("none", {"pre_act": act, "norm": None}), kernels)
    for corner in (0, 3, -3, 6):
        assert_layer_accurate(layer, [0 * x + corner])
    for centre in (0, 20, -20, 100, -60, -120, 1e30, -1e30):
        assert_layer_accurate(layer, [2 * x + centre])


@pytest.mark.parametrize("kind", ["mbconv", "gsaca", "ghp-linear", "soft"])
@over_layouts
def test_weights_of_zero_make_every_element_a_tie(kernels, kind, layout):
    layer, inputs = layer_and_inputs(kind, kernels, layout=layout)
    layer.norm.weight.data[::3] = 0
    assert_layer_accurate(layer, inputs)


@pytest.mark.parametrize("kind", ["mbconv", "gsaca"])
@over_layouts
@pytest.mark.parametrize("size", [(3, 6), (4, 5), (14, 15), (18, 19)], ids=str)
@pytest.mark.many_kernels
def test_padding_takes_no_part(kernels, kind, layout, size):
    """Every element is far below the activation of the bias, which padding would have."""
    layer, (x, *rest) = layer_and_inputs(kind, kernels, (3, 16, *size), layout=layout)
    layer.norm.weight.data.fill_(1)
    layer.norm.bias.data.fill_(10)
    assert_layer_accurate(layer.eval(), [x / 4 - 8, *rest])


@over_layouts
def test_near_ties_after_the_activation(kernels, layout):
    layer, (x,) = layer_and_inputs(("SE-ghp", {"pre_act": "relu"}), kernels, layout=layout)
    for tensor in (layer.norm.bias, layer.norm.running_mean):
        tensor.data.zero_()
    layer.norm.weight.data.fill_(1e-12)
    assert_layer_accurate(layer.eval(), [x])


@over_layers(["mbconv", "resnet", "norm_act"])
@over_layouts
@pytest.mark.parametrize(
    ("dtype", "mean", "deviation"), [(torch.float32, 300, 1), (torch.bfloat16, 5, 0.1)], ids=str
)
@pytest.mark.many_kernels
def test_a_mean_that_dwarfs_the_spread(kernels, kind, layout, dtype, mean, deviation):
    layer, (x, *rest) = layer_and_inputs(kind, kernels, (4, 16, 23, 25), dtype, layout)
    x = (mean + deviation * torch.randn_like(x, dtype=torch.float32)).to(dtype)
    x[0, :, 0, 0] = mean + 30 * deviation  # A shift by the first element would not do.
    layer.norm.momentum, layer.post_act = 1.0, None  # Rounding may move a ReLU's corner.
    assert_layer_accurate(layer, [x.requires_grad_(), *rest])
    layer(x, *rest)
    variance = x.detach().double().var((0, 2, 3)).float()
    torch.testing.assert_close(layer.norm.running_var, variance, rtol=2e-5, atol=0)


@over_layers(["mbconv", "resnet", "norm_act"])
@pytest.mark.parametrize("shape", [(3, 16, 19), (3, 16, 3, 4, 5)], ids=["1d", "3d"])
@pytest.mark.many_kernels
def test_sequences_and_volumes(kernels, kind, shape):
    assert_layer_accurate(*layer_and_inputs(kind, kernels, shape, layout="nhwc"))


def test_a_norm_of_vectors(backend):
    assert_as_stepwise(*layer_and_inputs("residual", backend, (9, 16), torch.float64))


@over_layers(["resnet", "gsaca"])
@over_layouts
@pytest.mark.parametrize("view", ["nchw", "nhwc", "of_sum"])
@pytest.mark.many_kernels
def test_views_of_the_upstream_gradient(kernels, kind, layout, view):
    layer, inputs = layer_and_inputs(kind, kernels, layout=layout)
    assert_layer_accurate(layer, inputs, GRADIENTS[view](torch.randn_like(inputs[0])))


@over_layers(LAYERS)
@over_modes
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_pixel_that_is_not_finite_spoils_only_what_it_must(kernels, kind, training, value):
    layer, inputs = layer_and_inputs(kind, kernels)
    inputs[0].data[1, 5, 2, 2] = value
    found = outcome(layer.train(training), inputs)
    with ck.use_backend("reference"):
        expected = outcome(layer, inputs)
    torch.testing.assert_close(
        *([t.where(t.isfinite(), torch.nan) for t in ts[:2]] for ts in (found, expected)),
        equal_nan=True,
    )
    assert all(
        torch.equal(a.isfinite(), b.isfinite()) for a, b in zip(found, expected, strict=True)
    )


@pytest.mark.parametrize("kind", ["resnet", "gsaca"])
@pytest.mark.parametrize("form", ["x itself", "other layout", "used again"])
def test_forms_of_the_shortcut(kernels, kind, form):
    def call(layer, x, shortcut):
        if form == "used again":
            return layer(x, shortcut) * shortcut
        return (
            layer(x, x) + shortcut if form == "x itself" else layer(x, in_layout(shortcut, "nchw"))
        )

    layer, inputs = layer_and_inputs(kind, kernels, dtype=torch.float64, layout="nhwc")
    assert_as_stepwise(layer, inputs, call=call)
    before, grad = [t.detach().clone() for t in inputs], torch.ones_like(inputs[0])
    call(layer, *inputs).backward(grad)
    assert all(map(torch.equal, [*inputs, grad], [*before, torch.ones_like(grad)]))


@pytest.mark.parametrize(
    "dtypes", [(torch.bfloat16, torch.float32), (torch.float32, torch.float16)], ids=str
)
def test_a_shortcut_of_another_dtype(kernels, dtypes):
    layer, inputs = layer_and_inputs("resnet", kernels)
    inputs = [
        t.detach().to(dtype).requires_grad_() for t, dtype in zip(inputs, dtypes, strict=True)
    ]
    assert layer(*inputs).dtype == dtypes[0]
    assert_layer_accurate(layer, inputs)


@over_layers(["eca", "gsaca", "residual"])
@pytest.mark.many_kernels
def test_each_gradient_on_its_own(kernels, kind):
    layer, inputs = layer_and_inputs(kind, kernels, dtype=torch.float64, layout="nhwc")
    tensors = [*inputs, *layer.norm.parameters(), *list(layer.parameters())[:1]]
    for wanted in tensors:
        for tensor in (*inputs, *layer.parameters()):
            tensor.requires_grad_(tensor is wanted)
        assert_as_stepwise(layer, inputs)


@over_layers(LAYERS)
@over_modes
def test_a_forward_that_keeps_nothing_gives_the_same(kernels, kind, training):
    layer, inputs = layer_and_inputs(kind, kernels, layout="nhwc")
    expected = outcome(layer.train(training), inputs)
    torch.manual_seed(0)
    with torch.inference_mode():
        found = [layer(*inputs), *layer.buffers()]
    torch.testing.assert_close(found, [expected[0], *expected[-3:]])


@pytest.mark.gradcheck
@over_layers({**LAYERS, **{name: MORE_LAYERS[name] for name in ("eca", "soft")}})
@over_modes
@pytest.mark.many_kernels
def test_finite_differences(backend, kind, training):
    layer, inputs = layer_and_inputs(kind, backend, dtype=torch.float64, layout="nhwc")
    function, weights = as_function(layer.train(training))
    assert gradcheck(reseeded(function), (*inputs, *weights), fast_mode=True)
    assert gradgradcheck(reseeded(function), (*inputs, *weights), fast_mode=True)


@over_layers(LAYERS)
def test_a_call_keeps_no_other_feature_map(kernels, kind):
    layer, inputs = layer_and_inputs(kind, kernels, (3, 16, 30, 30))
    y = layer(*inputs)
    shared = {inputs[0].data_ptr(), y.data_ptr() if layer.post_act else None}
    extra = sum(t.nbytes for t in y.grad_fn.saved_tensors if t.data_ptr() not in shared)
    weights = sum(weight.nbytes for weight in layer.parameters())
    assert extra - weights <= 3 * 16 * (2 * 10 * 10 * (kind == "gsaca") + 4 * 14)
