"""A network with its attention blocks and initial weights."""

from typing import Any

from timm.layers import make_divisible, variance_scaling_
from torch import nn

from chanattn_kernels import MECA, SqueezeExcite, replace_attention

from ..errors import ExperimentError
from ..settings import Attention
from .catalog import NETWORKS, Network

BLOCK_OPTIONS = {
    "none": (),
    "se": ("pool", "reduction"),
    "gsop": ("reduction",),
    "srm": (),
    "eca": ("pool",),
    "gct": (),
    "fca": ("reduction",),
    "cag": (),
    "clocal": (),
    "gsaca": ("pool", "group_width"),
    "meca": ("pool", "fusion", "reduction", "group_width"),
}


def build_network(name: str, attention: Attention, classes: int, image_size: int) -> nn.Module:
    """An untrained network. A detector's `classes` include the background."""
    network = NETWORKS[name]
    model = network.build(classes, image_size)
    _initialize(model)  # Before the blocks go in: they have their own initial weights.
    return fit_attention(model, network, attention)


def fit_attention(model: nn.Module, network: Network, attention: Attention) -> nn.Module:
    """Puts the block in the places of the model's SE blocks, sized as in the network's paper."""
    options = _block_options(network, attention)
    if attention.block == "meca" and network.rounds_meca_width:
        reduction = options.pop("reduction", 8)
        replace_attention(
            model,
            lambda channels, _: MECA(
                channels, rd_channels=make_divisible(channels // reduction), **options
            ),
        )
    else:
        replace_attention(model, attention.block, **options)
    for module in model.modules():
        if network.keras_se and isinstance(module, SqueezeExcite):
            nn.init.kaiming_normal_(module.w1)
            nn.init.kaiming_normal_(module.w2)
    return model


def _block_options(network: Network, attention: Attention) -> dict[str, Any]:
    accepted = BLOCK_OPTIONS[attention.block]
    for option in attention.options:
        if option not in accepted:
            takers = ", ".join(block for block, names in BLOCK_OPTIONS.items() if option in names)
            flag = option.replace("_", "-")
            raise ExperimentError(f"--{flag} is for {takers}; the block is {attention.block}")
    defaults: dict[str, Any] = {}
    if "group_width" in accepted:
        defaults = {"group_width": network.group_width}
    elif attention.block == "se":
        defaults = {"bias": network.keras_se, "act": "relu", "gate": "sigmoid"}
    return defaults | attention.options


def _initialize(model: nn.Module) -> None:
    """Truncated Xavier normal weights and zero biases."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            variance_scaling_(module.weight, mode="fan_avg", distribution="truncated_normal")
            # RetinaNet's focal loss needs the prior that torchvision puts in this one.
            if module.bias is not None and not name.endswith("cls_logits"):
                nn.init.zeros_(module.bias)
