"""The blocks of torchvision, timm, transformers and MONAI, by name, so that none is imported."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .recipe import Recipe


def _adds_max_pool(block: Any) -> bool:
    return block.add_maxpool


def _always(block: Any) -> bool:
    return True


def _cbam_gate(block: Any, mean: Tensor, peak: Tensor) -> Tensor:
    from_mean, from_peak = [block.fc2(block.act(block.fc1(z))) for z in (mean, peak)]
    return block.gate(from_mean + from_peak)


def _light_cbam_gate(block: Any, mean: Tensor, peak: Tensor) -> Tensor:
    return torch.sigmoid(block.fc2(block.act(block.fc1(torch.lerp(mean, peak, 0.5)))))


def _circular_eca_gate(block: Any, mean: Tensor) -> Tensor:
    return block.gate(block.conv(F.pad(mean, [block.padding] * 2, "circular")))


def _paddle_gate(block: Any, mean: Tensor) -> Tensor:
    logits = block.conv2(block.act_fn(block.conv1(mean)))
    return (logits * 0.2 + 0.5).clamp(0, 1)


def _attention_pool(block: Any, x: Tensor) -> Tensor:
    if block.conv_attn is None:
        return x.mean((2, 3), keepdim=True)
    weights = block.conv_attn(x).flatten(2).softmax(2)
    return (x.flatten(2) @ weights.transpose(1, 2)).unsqueeze(3)


def _context_obstacle(block: Any) -> str | None:
    only_scales = block.mlp_scale is not None and block.mlp_add is None
    return None if only_scales else "it adds its context to the feature map"


def _gather_obstacle(block: Any) -> str | None:
    is_global_mean = block.gather is None and block.extent == 0
    return None if is_global_mean else "it gathers with a convolution or a local window"


_TIMM_CBAM = Recipe(("fc1", "act", "fc2"), excite=_cbam_gate, uses_max=_always)
_HF_EFFICIENTNET = Recipe(("reduce", "act_reduce", "expand", "act_expand"), "squeeze")
_HF_LCNET = Recipe(("convolutions",), "avg_pool")
_HF_OCR = Recipe(("conv1", "act_fn", "conv2"), "avg_pool", excite=_paddle_gate)

_TIMM = {
    "layers.squeeze_excite.SEModule": Recipe(
        ("fc1", "bn", "act", "fc2", "gate"), uses_max=_adds_max_pool
    ),
    "layers.squeeze_excite.EffectiveSEModule": Recipe(("fc", "gate"), uses_max=_adds_max_pool),
    "layers.squeeze_excite.SqueezeExciteCl": Recipe(
        ("fc1", "act", "fc2", "gate"), pooled_shape="last"
    ),
    "layers.eca.EcaModule": Recipe(("conv", "act", "conv2", "gate"), pooled_shape="row"),
    "layers.eca.CecaModule": Recipe(pooled_shape="row", excite=_circular_eca_gate),
    "layers.cbam.ChannelAttn": _TIMM_CBAM,
    "layers.cbam.LightChannelAttn": replace(_TIMM_CBAM, excite=_light_cbam_gate),
    "layers.gather_excite.GatherExcite": Recipe(
        ("mlp", "gate"), uses_max=_adds_max_pool, obstacle=_gather_obstacle
    ),
    "layers.global_context.GlobalContext": Recipe(
        ("mlp_scale", "gate"), squeeze=_attention_pool, obstacle=_context_obstacle
    ),
    "models._efficientnet_blocks.SqueezeExcite": Recipe(
        ("conv_reduce", "act1", "conv_expand", "gate")
    ),
    "models.hgnet.EseModule": Recipe(("conv", "sigmoid")),
    "models.senet.SEModule": Recipe(("fc1", "relu", "fc2", "sigmoid")),
}

_TRANSFORMERS = {
    ("align", "AlignVisionSqueezeExciteLayer"): _HF_EFFICIENTNET,
    ("efficientnet", "EfficientNetSqueezeExciteLayer"): _HF_EFFICIENTNET,
    ("pp_lcnet", "PPLCNetSqueezeExcitationModule"): _HF_LCNET,
    ("pp_lcnet_v3", "PPLCNetV3SqueezeExcitationModule"): _HF_LCNET,
    ("pp_lcnet_v4", "PPLCNetV4SqueezeExcitationModule"): _HF_LCNET,
    ("pp_ocrv5_mobile_det", "PPOCRV5MobileDetSqueezeExcitationModule"): _HF_OCR,
    ("pp_ocrv6_small_det", "PPOCRV6SmallDetSqueezeExcitationModule"): _HF_OCR,
    ("qwen2_5_omni", "SqueezeExcitationBlock"): Recipe(
        ("conv1", "relu", "conv2", "sigmoid"), spatial_dims=1
    ),
    ("regnet", "RegNetSELayer"): Recipe(("attention",), "pooler"),
}

RECIPES = {
    "torchvision.ops.misc.SqueezeExcitation": Recipe(
        ("fc1", "activation", "fc2", "scale_activation"), "avgpool"
    ),
    "monai.networks.blocks.squeeze_and_excitation.ChannelSELayer": Recipe(
        ("fc",), "avg_pool", pooled_shape="flat", adds_input=lambda block: block.add_residual
    ),
    **{f"timm.{name}": recipe for name, recipe in _TIMM.items()},
    **{
        f"transformers.models.{model}.modeling_{model}.{name}": recipe
        for (model, name), recipe in _TRANSFORMERS.items()
    },
}

# The libraries' own classes for functions that the kernels have.
NONLINEARITIES = {
    "timm.layers.activations.GELU": "gelu",
    "timm.layers.activations.HardSigmoid": "hardsigmoid",
    "timm.layers.activations.HardSwish": "hardswish",
    "timm.layers.activations.Sigmoid": "sigmoid",
    "timm.layers.activations.Swish": "silu",
    "transformers.activations.SiLUActivation": "silu",
}

_MIXES_BRANCHES = "it mixes several branches with a softmax"
_VARIES_IN_SPACE = "its gate varies from pixel to pixel"
_SELF_ATTENTION = "it is self-attention between channels, not a gate"

# Channel attention in a wider sense, and why there is nothing to fuse.
UNFUSABLE = {
    "monai.networks.nets.efficientnet.MBConvBlock": "any SE in it is inline, not a module",
    "timm.layers.coord_attn.CoordAttn": _VARIES_IN_SPACE,
    "timm.layers.coord_attn.EfficientLocalAttn": _VARIES_IN_SPACE,
    "timm.layers.coord_attn.SimpleCoordAttn": _VARIES_IN_SPACE,
    "timm.layers.coord_attn.StripAttn": _VARIES_IN_SPACE,
    "timm.layers.selective_kernel.SelectiveKernel": _MIXES_BRANCHES,
    "timm.layers.split_attn.SplitAttn": "its gate is inline, after a convolution of its own",
    "timm.models.davit.ChannelAttention": _SELF_ATTENTION,
    "timm.models.davit.ChannelAttentionV2": _SELF_ATTENTION,
    "timm.models.edgenext.CrossCovarianceAttn": _SELF_ATTENTION,
    "timm.models.xcit.XCA": _SELF_ATTENTION,
    "torchvision.models.segmentation.lraspp.LRASPPHead": "it pools one input and scales another",
    "transformers.models.florence2.modeling_florence2.Florence2VisionChannelAttention": (
        _SELF_ATTENTION
    ),
}
