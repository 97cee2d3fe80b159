"""Every block of torchvision, timm, transformers and MONAI keeps its function."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import chanattn_kernels as ck

from .support import CHANNELS as C
from .support import assert_same_function, feature_map, library, uses_kernels

WHOLE, PASSES, ALONE = "fused", "passes fused", "left alone"
CONFIG = SimpleNamespace(squeeze_expansion_ratio=0.25, hidden_act="swish")
SILU_CONFIG = SimpleNamespace(squeeze_expansion_ratio=0.25, hidden_act="silu")


def case(path, status, *args, size=(5, 7), **options):
    name = "-".join([".".join(path.split(".")[::-1][:2]), *options, str(len(size))])
    return pytest.param(path, args, options, size, status, id=name)


def transformers(model, name):
    return f"transformers.models.{model}.modeling_{model}.{name}"


TORCHVISION = "torchvision.ops.SqueezeExcitation"
MONAI = "monai.networks.blocks.ChannelSELayer"
CASES = [
    case(TORCHVISION, WHOLE, C, 4),
    case(TORCHVISION, WHOLE, C, 4, activation=nn.Hardswish, scale_activation=nn.Hardsigmoid),
    *[case(TORCHVISION, WHOLE, C, 4, activation=act) for act in (nn.SiLU, nn.GELU, nn.LeakyReLU)],
    case(TORCHVISION, PASSES, C, 4, activation=nn.PReLU),
    case(TORCHVISION, PASSES, C, 4, activation=lambda: nn.GELU("tanh")),
    case(TORCHVISION, PASSES, C, 4, activation=lambda: nn.LeakyReLU(0.2)),
    case("torchvision.models.quantization.mobilenetv3.QuantizableSqueezeExcitation", WHOLE, C, 4),
    case("timm.layers.SEModule", WHOLE, C),
    case("timm.layers.SEModule", WHOLE, C, bias=False, act_layer="gelu", gate_layer="hard_sigmoid"),
    case("timm.layers.SEModule", PASSES, C, add_maxpool=True),
    case("timm.layers.SEModule", PASSES, C, norm_layer=nn.BatchNorm2d),
    case("timm.layers.EffectiveSEModule", PASSES, C),
    case("timm.layers.EffectiveSEModule", PASSES, C, add_maxpool=True),
    case("timm.layers.squeeze_excite.SqueezeExciteCl", WHOLE, C, size=(5, C)),
    case("timm.layers.squeeze_excite.SqueezeExciteCl", PASSES, C, act_layer="elu", size=(5, C)),
    case("timm.layers.EcaModule", WHOLE, C),
    case("timm.layers.EcaModule", PASSES, C, use_mlp=True),
    case("timm.layers.CecaModule", PASSES, C),
    case("timm.layers.cbam.ChannelAttn", PASSES, C, rd_channels=4),
    case("timm.layers.cbam.LightChannelAttn", PASSES, C, rd_channels=4),
    case("timm.layers.GatherExcite", ALONE, C, use_mlp=False, add_maxpool=True),
    case("timm.layers.GlobalContext", ALONE, C, rd_channels=4),
    case("timm.layers.GlobalContext", PASSES, C, rd_channels=4, use_attn=False),
    case("timm.layers.GlobalContext", PASSES, C, rd_channels=4, use_attn=False, fuse_add=True),
    case("timm.layers.SplitAttn", ALONE, C),
    case("timm.layers.SelectiveKernel", ALONE, C),
    case("timm.models._efficientnet_blocks.SqueezeExcite", WHOLE, C),
    case("timm.models.hgnet.EseModule", PASSES, C),
    case("timm.models.senet.SEModule", WHOLE, C, 4),
    case(transformers("align", "AlignVisionSqueezeExciteLayer"), WHOLE, SILU_CONFIG, C, C),
    case(transformers("efficientnet", "EfficientNetSqueezeExciteLayer"), WHOLE, CONFIG, C, C),
    case(transformers("pp_lcnet", "PPLCNetSqueezeExcitationModule"), WHOLE, C),
    case(transformers("pp_lcnet_v3", "PPLCNetV3SqueezeExcitationModule"), WHOLE, C),
    case(transformers("pp_lcnet_v4", "PPLCNetV4SqueezeExcitationModule"), WHOLE, C),
    case(
        transformers("pp_ocrv5_mobile_det", "PPOCRV5MobileDetSqueezeExcitationModule"), PASSES, C, 4
    ),
    case(
        transformers("pp_ocrv6_small_det", "PPOCRV6SmallDetSqueezeExcitationModule"), PASSES, C, 4
    ),
    case(transformers("qwen2_5_omni", "SqueezeExcitationBlock"), WHOLE, C, 4, C, size=(9,)),
    case(transformers("regnet", "RegNetSELayer"), WHOLE, C, 4),
    *[case(MONAI, WHOLE, len(size), C, size=size) for size in [(9,), (5, 7), (3, 4, 5)]],
    case(MONAI, WHOLE, 2, C, add_residual=True),
    case("monai.networks.blocks.ResidualSELayer", PASSES, 3, C, size=(3, 4, 5)),
]


@pytest.mark.parametrize(("path", "args", "options", "size", "status"), CASES)
def test_block_keeps_its_function(path, args, options, size, status):
    stock = library(path)(*args, **options).double()
    for weight in stock.parameters():
        nn.init.normal_(weight, std=0.3)
    fast = copy.deepcopy(stock)
    (entry,) = ck.accelerate(fast, attention_only=True).entries
    assert (entry.path, entry.status) == ("", status), entry.reason
    assert bool(entry.reason) == (status != WHOLE)

    x = feature_map(*size)
    for layout in (x, x.movedim(1, -1).contiguous().movedim(-1, 1)):
        for training in (True, False):
            y = assert_same_function(stock.train(training), fast.train(training), layout)
            assert y.stride() == stock(layout).stride()
            fast(layout)  # As many calls, for the running statistics.
    assert uses_kernels(fast(x.requires_grad_())) == (status != ALONE)
    torch.testing.assert_close(fast.state_dict(), stock.state_dict())


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("timm.layers.coord_attn.CoordAttn", {}),
        ("timm.layers.GatherExcite", {"extent": 2, "use_mlp": False}),
    ],
)
def test_a_gate_that_varies_in_space_is_no_channel_attention(path, options):
    stock = library(path)(C, **options).double()
    fast = copy.deepcopy(stock)
    assert not ck.accelerate(fast).entries
    assert_same_function(stock, fast)


def test_no_model_library_is_imported():
    program = (
        "import sys, torch, chanattn_kernels as ck\n"
        "model = torch.nn.Sequential(ck.ECA(8))\n"
        "ck.accelerate(ck.replace_attention(model, 'se'))\n"
        "print({'timm', 'torchvision', 'transformers', 'monai'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == "set()", result.stderr
