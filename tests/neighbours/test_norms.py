"""The norm behaves as calling it would, whether or not it is fused."""

import copy
from unittest import mock

import pytest
import timm.layers
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torchvision.ops import FrozenBatchNorm2d, StochasticDepth

import chanattn_kernels as ck
from chanattn_kernels.functional import norm_act
from tests.support.layers import (
    assert_as_stepwise,
    layer_and_inputs,
    outcome,
    over_layers,
    stepwise,
    trained_norm,
)


def untracked_later():
    norm = trained_norm(16)
    norm.track_running_stats = False
    return norm


def without_bias():
    norm = trained_norm(16)
    norm.bias = None
    return norm


FUSED_NORMS = {
    "momentum": lambda: trained_norm(16, momentum=0.37, eps=0.1),
    "cumulative": lambda: trained_norm(16, momentum=None),
    "no affine": lambda: trained_norm(16, affine=False),
    "no bias": without_bias,
    "untracked": lambda: trained_norm(16, track_running_stats=False),
    "untracked later": untracked_later,
    "frozen": lambda: trained_norm(16, FrozenBatchNorm2d, eps=0.3),
}
CALLED_NORMS = {
    "group": lambda: nn.GroupNorm(4, 16),
    "instance": lambda: trained_norm(16, nn.InstanceNorm2d, track_running_stats=True),
    "with an activation": lambda: trained_norm(16, timm.layers.BatchNormAct2d),
    "synchronised": lambda: trained_norm(16, nn.SyncBatchNorm),
    "identity": nn.Identity,
}


def is_fused(y):
    return any(
        node and type(node).__name__ == "AccumulateGrad" and node.variable.dim() == 4
        for node, _ in y.grad_fn.next_functions
    )


def fp64_layer(kind, device="cpu", norm=None):
    layer, inputs = layer_and_inputs(kind, device, dtype=torch.float64, layout="nhwc")
    layer.norm = layer.norm if norm is None else norm
    return layer.to(device, torch.float64), inputs


@pytest.mark.parametrize("name", FUSED_NORMS | CALLED_NORMS)
@pytest.mark.parametrize("training", [True, False])
def test_kinds_of_norm(backend, name, training):
    layer, inputs = fp64_layer("mbconv", backend, (FUSED_NORMS | CALLED_NORMS)[name]())
    layer.norm.train(training)  # The block goes on training.
    assert_as_stepwise(layer, inputs, steps=3)
    if name != "identity" and ck.backend_for(inputs[0]) != "reference":
        assert is_fused(layer(*inputs)) == (name in FUSED_NORMS)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_running_statistics_of_another_dtype(backend, dtype):
    layer, (x,) = layer_and_inputs("norm", backend)
    layer.to(dtype)
    expected = copy.deepcopy(layer.norm).float()
    layer(x)
    expected(x)
    for name in ("running_mean", "running_var"):
        found = getattr(layer.norm, name)
        assert found.dtype == dtype
        tolerance = 2**-7 if dtype == torch.bfloat16 else 2**-20
        torch.testing.assert_close(
            found.float(), getattr(expected, name), rtol=tolerance, atol=1e-6
        )


@pytest.mark.parametrize("shape", [(1, 16, 1, 1), (2, 16, 5), (0, 16, 3, 3)], ids=str)
def test_inputs_that_the_norm_refuses_or_skips(shape):
    def attempt(call):
        norm = nn.BatchNorm2d(16)
        try:
            found = call(norm, torch.ones(shape)).shape
        except ValueError as error:
            found = str(error)
        return found, [buffer.tolist() for buffer in norm.buffers()]

    assert attempt(lambda norm, x: norm_act(x, norm, "relu")) == attempt(lambda norm, x: norm(x))


@pytest.mark.parametrize("watcher", ["hook", "patch", "instance", "mode"])
def test_a_norm_that_is_watched_or_patched_is_called(watcher):
    layer, (x,) = layer_and_inputs("norm_act")
    layer(x)
    calls, stock = [], F.batch_norm

    class Mode(BaseTorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            calls.extend([1] * (function is stock))
            return function(*arguments, **(options or {}))

    with {
        "hook": lambda: layer.norm.register_forward_hook(lambda *_: calls.append(1)),
        "patch": lambda: mock.patch.object(
            F, "batch_norm", lambda *a: calls.append(1) or stock(*a)
        ),
        "instance": lambda: mock.patch.object(
            layer.norm, "forward", lambda x: calls.append(1) or x
        ),
        "mode": Mode,
    }[watcher]():
        layer(x)
    assert calls == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pre_act": "tanh"}, "pre_act must be one of"),
        ({"pre_act": nn.ReLU()}, "pre_act must be one of"),
        ({"post_act": "silu"}, "post_act must be one of"),
        ({"shortcut": torch.ones(3, 16, 1, 1)}, "shortcut must have the shape of x"),
        ({"shortcut": torch.ones(3, 16, 7, 9).long()}, "shortcut must be float16"),
        ({"shortcut": torch.ones(3, 16, 7, 9, device="meta")}, "shortcut must be on the device"),
        ({"shortcut": 1.0}, "shortcut must be a Tensor"),
        ({"branch_scale": torch.ones(4)}, r"branch_scale must have shape \(N,\)"),
        ({"branch_scale": 0.5}, "branch_scale must be a Tensor"),
        ({"residual": None}, "residual"),
    ],
    ids=str,
)
@pytest.mark.parametrize("block", [ck.SqueezeExcite, ck.CLocal, ck.GCT, ck.GSoP])
@pytest.mark.parametrize("is_hooked", [False, True])
def test_a_bad_argument_is_named_and_leaves_the_statistics(options, message, block, is_hooked):
    norm = trained_norm(16)
    before = copy.deepcopy(norm.state_dict())
    if is_hooked:
        norm.register_forward_hook(lambda *_: None)
    with pytest.raises((TypeError, ValueError), match=message):
        block(16)(torch.randn(3, 16, 7, 9), norm=norm, **options)
    torch.testing.assert_close(norm.state_dict(), before)


@pytest.mark.parametrize("block", [ck.SqueezeExcite, ck.CLocal, ck.FCA, ck.GCT, ck.GSoP])
def test_a_block_or_a_norm_of_another_width(block):
    x, norm, narrow = torch.randn(3, 16, 7, 9), nn.BatchNorm2d(16), nn.BatchNorm2d(8)
    with pytest.raises(ValueError, match="must have shape"):
        block(32)(x, norm=norm)
    with pytest.raises(ValueError, match="norm_weight must have shape"):
        block(16)(x, norm=narrow)
    with pytest.raises(TypeError, match="norm must be a module"):
        block(16)(x, norm="batch")
    assert norm.num_batches_tracked == narrow.num_batches_tracked == 0


@over_layers()
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_updates_the_statistics_as_often_as_stock(kernels, kind, reentrant):
    layer, inputs = fp64_layer(kind, kernels)
    found = []
    for each in (stepwise(layer), layer):
        torch.manual_seed(0)
        leaves = [t.detach().requires_grad_() for t in inputs]
        checkpoint(each, *leaves, use_reentrant=reentrant).square().sum().backward()
        found.append([*(t.grad for t in (*leaves, *each.parameters())), *each.buffers()])
    torch.testing.assert_close(*found)


def test_a_hook_that_ends_before_the_recomputation():
    layer, inputs = fp64_layer("mbconv")

    def call(layer, x):
        with layer.norm.register_forward_hook(lambda *_: None):
            return checkpoint(layer, x, use_reentrant=False)

    assert_as_stepwise(layer, inputs, call=call)


@over_layers()
def test_a_second_derivative_updates_the_statistics_once(kernels, kind):
    def penalty(layer, *inputs):
        gradients = torch.autograd.grad(layer(*inputs).square().sum(), inputs, create_graph=True)
        return sum(gradients)

    assert_as_stepwise(*fp64_layer(kind, kernels), call=penalty)


def test_stochastic_depth_as_a_branch_scale(kernels):
    layer, (x, shortcut) = layer_and_inputs("resnet", kernels, (16, 16, 7, 9))
    depth, twin = StochasticDepth(0.5, "row"), copy.deepcopy(layer)
    torch.manual_seed(1)
    expected = depth(twin.block(twin.norm(x))) + shortcut
    torch.manual_seed(1)
    factors = depth(x.new_ones(len(x)))
    assert len(factors.unique()) == 2
    found = layer.block(x, norm=layer.norm, shortcut=shortcut, branch_scale=factors)
    torch.testing.assert_close(found, expected)


@over_layers()
def test_autocast_changes_nothing(kernels, kind):
    layer, inputs = layer_and_inputs(kind, kernels, dtype=torch.bfloat16)
    autocast = torch.autocast(kernels, torch.bfloat16)(lambda layer, *t: layer(*t))
    assert all(map(torch.equal, outcome(layer, inputs, call=autocast), outcome(layer, inputs)))


@over_layers()
def test_offloading(kernels, kind):
    def offloaded(layer, *inputs):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return layer(*inputs)

    assert_as_stepwise(*fp64_layer(kind, kernels), call=offloaded)
