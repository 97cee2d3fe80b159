"""A block between its neighbours as one module, which can also take the steps one by one."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import chanattn_kernels as ck
from tests.support.cases import MODULES, in_layout
from tests.support.judge import as_function, assert_accurate

BLOCKS = {
    **MODULES,
    "none": lambda c: None,
    "SE": lambda c: ck.SqueezeExcite(c, reduction=4, act="silu"),
    "SE-ghp": lambda c: ck.SqueezeExcite(c, reduction=4, act="silu", pool="ghp"),
    "SE-max": lambda c: ck.SqueezeExcite(c, reduction=4, act="silu", pool="max"),
    "GSACA-soft": lambda c: ck.GSACA(c, group_width=4, tau=0.5),
}


class Layer(nn.Module):
    def __init__(self, block, norm, pre_act=None, shortcut=False, scales=False, post_act=None):
        super().__init__()
        self.block, self.norm, self.pre_act, self.post_act = block, norm, pre_act, post_act
        self.has_shortcut, self.scales, self.is_stepwise = shortcut, scales, False

    def forward(self, x, shortcut=None):
        # The first sample is dropped, as by stochastic depth.
        factors = torch.arange(x.shape[0], device=x.device) % 3 * 0.75 if self.scales else None
        if self.is_stepwise:
            return self.stepwise(x, shortcut, factors)
        tail = {"shortcut": shortcut, "branch_scale": factors, "post_act": self.post_act}
        if self.block is None:
            return ck.functional.norm_act(x, self.norm, self.pre_act, **tail)
        return self.block(x, norm=self.norm, pre_act=self.pre_act, **tail)

    def stepwise(self, x, shortcut, factors):
        x = x if self.norm is None else self.norm(x)
        x = getattr(F, self.pre_act)(x) if self.pre_act else x
        x = x if self.block is None else self.block(x)
        x = x if factors is None else x * factors.view(-1, *[1] * (x.dim() - 1))
        x = x if shortcut is None else x + shortcut
        return F.relu(x) if self.post_act else x


# The block, then the options of `Layer`.
LAYERS = {
    "mbconv": ("SE", {"pre_act": "silu"}),
    "resnet": ("SE", {"shortcut": True, "post_act": "relu"}),
    "norm_act": ("none", {"pre_act": "silu"}),
    "gsaca": ("GSACA", {"pre_act": "silu", "shortcut": True, "scales": True}),
}
MORE_LAYERS = {
    "eca": ("ECA", {"pre_act": "hardswish", "shortcut": True, "scales": True, "post_act": "relu"}),
    "meca": ("MECA", {"pre_act": "relu6", "shortcut": True, "post_act": "relu"}),
    "soft": ("GSACA-soft", {"pre_act": "gelu"}),
    "ghp-linear": ("SE-ghp", {}),
    "residual": ("none", {"shortcut": True, "scales": True, "post_act": "relu"}),
    "norm": ("none", {}),
    "act-only": ("SE", {"pre_act": "leaky_relu", "norm": None}),
    "ghp-act-only": ("SE-ghp", {"pre_act": "relu", "norm": None, "post_act": "relu"}),
    "tail-only": ("none", {"shortcut": True, "scales": True, "norm": None}),
}
ALL_LAYERS = LAYERS | MORE_LAYERS


def over_layers(layers=LAYERS):
    return pytest.mark.parametrize("kind", layers)


def trained_norm(channels, kind=nn.BatchNorm2d, **options):
    """With weights of both signs, and running statistics that are not the initial ones."""
    norm = kind(channels, **options)
    with torch.no_grad():
        for name, tensor in norm.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5) if name == "running_var" else tensor.normal_()
    return norm


def layer_and_inputs(kind, device="cpu", shape=(3, 16, 7, 9), dtype=torch.float32, layout="nchw"):
    """`kind` is a name, or a block's name with options. Weights are fp32 beside 16-bit inputs."""
    block, options = ALL_LAYERS[kind] if isinstance(kind, str) else kind
    norm = trained_norm(shape[1], getattr(nn, f"BatchNorm{max(len(shape) - 2, 1)}d"))
    layer = Layer(BLOCKS[block](shape[1]), **{"norm": norm, **options})
    with torch.no_grad():
        for weight in layer.block.parameters() if layer.block else ():
            weight.add_(0.2 * torch.randn_like(weight))
    maps = [1.5 * torch.randn(shape) + 0.5 for _ in range(1 + layer.has_shortcut)]
    inputs = [in_layout(t, layout).to(device, dtype).requires_grad_() for t in maps]
    return layer.to(device, torch.promote_types(dtype, torch.float32)), inputs


def assert_layer_accurate(layer, inputs, grad=None):
    function, weights = as_function(layer)
    assert_accurate(function, [*inputs, *weights], grad)


def outcome(layer, inputs, steps=1, call=lambda layer, *inputs: layer(*inputs)):
    """The result, the gradients and the buffers of a copy of the layer, after its last step."""
    layer = copy.deepcopy(layer)
    wanted = [t for t in (*inputs, *layer.parameters()) if t.requires_grad]
    torch.manual_seed(0)
    for step in range(steps):
        y = call(layer, *[t * (1 + step) for t in inputs])
        gradients = torch.autograd.grad(y, wanted, y.detach().cos())
    return [y, *gradients, *layer.buffers()]


def stepwise(layer):
    twin = copy.deepcopy(layer)
    twin.is_stepwise = True
    return twin


def assert_as_stepwise(layer, inputs, **options):
    """For fp64, where the steps one by one are the right value."""
    found = outcome(layer, inputs, **options)
    with ck.use_backend("reference"):
        expected = outcome(stepwise(layer), inputs, **options)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)
