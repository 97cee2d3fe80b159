"""The parameter counts of Zhu et al., Tables 3, 4, 6 and 7."""

import copy
import functools

import pytest
import torch
from torch import nn
from torchvision import models, ops

from chanattn_kernels import MECA, replace_attention


def half_width_resnet50_attention():
    widths = [128] * 3 + [256] * 4 + [512] * 6 + [1024] * 3
    return nn.Sequential(*[ops.SqueezeExcitation(width, width // 8) for width in widths])


NETWORKS = {
    "efficientnet": lambda: models.efficientnet_b0(num_classes=100),
    "regnet": lambda: models.regnet_y_800mf(num_classes=100),
    "ssdlite": lambda: models.detection.ssdlite320_mobilenet_v3_large(
        num_classes=21, weights_backbone=None
    ),
    "resnet": half_width_resnet50_attention,
}
WITHOUT_ATTENTION = {
    "efficientnet": 3_499_108,
    "regnet": 4_879_844,
    "ssdlite": 1_649_980,
    "resnet": 0,
}


def ssdlite_meca(channels, rd_channels):
    rounded = max(8, int(channels / 8 + 4) // 8 * 8)
    return MECA(channels, rd_channels=rounded + 8 * (rounded < 0.9 * channels / 8))


@functools.cache
def stock(network):
    with torch.device("cpu" if network == "regnet" else "meta"):  # RegNet computes its widths.
        return NETWORKS[network]().to("meta")


@pytest.mark.parametrize(
    ("network", "block", "options", "added"),
    [
        *[(network, "none", {}, 0) for network in NETWORKS],
        ("efficientnet", "se", {"bias": False}, 627_200),
        ("efficientnet", "gsaca", {"group_width": 16}, 430_080),
        ("efficientnet", "meca", {"group_width": 16}, 613_760),
        ("efficientnet", "srm", {}, 35_840),
        ("efficientnet", "gct", {}, 26_880),
        ("efficientnet", "cag", {}, 15_042_560),
        ("efficientnet", "gsop", {}, 1_632_860),
        ("efficientnet", "fca", {}, 627_200),
        ("regnet", "se", {"bias": False}, 840_576),
        ("regnet", "gsaca", {"group_width": 16}, 221_952),
        ("regnet", "meca", {"group_width": 16}, 704_416),
        ("regnet", "gsop", {}, 2_490_072),
        ("ssdlite", "se", {"bias": False}, 816_000),
        ("ssdlite", "gsaca", {}, 303_840),
        ("ssdlite", ssdlite_meca, {}, 747_552),
        ("ssdlite", "gsop", {}, 2_459_240),
        ("resnet", "se", {"bias": False}, 1_257_472),
        ("resnet", "gsaca", {}, 724_992),
        ("resnet", "meca", {}, 1_184_768),
        ("resnet", "meca", {"reduction": 16}, 1_184_768),
        ("resnet", "gsop", {}, 3_474_096),
    ],
)
def test_added_parameters(network, block, options, added):
    model = replace_attention(copy.deepcopy(stock(network)), block, **options)
    assert sum(p.numel() for p in model.parameters()) == WITHOUT_ATTENTION[network] + added
