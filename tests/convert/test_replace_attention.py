"""`replace_attention` puts working blocks in the right places."""

import pytest
import timm
import torch
from timm.layers import EcaModule, SelectiveKernel
from timm.layers.squeeze_excite import SqueezeExciteCl
from torch import nn
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck
from chanattn_kernels.convert.registry import OWN_BLOCKS

from .support import CHANNELS as C
from .support import feature_map, library, network, written


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", OWN_BLOCKS)
def test_a_new_block_takes_the_old_ones_dtype_and_mode(name, training):
    model = network().train(not training)
    model[1].train(training)
    assert ck.replace_attention(model, name) is model
    assert type(model[1]) is OWN_BLOCKS[name]
    assert {module.training for module in model[1].modules()} == {training}
    assert {weight.dtype for weight in model[1].parameters()} == {torch.float64}
    model(feature_map()).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert ck.replace_attention(model, "gct")[1].channels == C


@pytest.mark.parametrize("block", ["meca", lambda channels, rd_channels: ck.GSACA(channels)])
def test_a_new_block_takes_the_old_ones_device(block):
    model = network()
    model[1].to("meta", torch.bfloat16)
    weights = list(ck.replace_attention(model, block)[1].parameters())
    assert {(w.device.type, w.dtype) for w in weights} == {("meta", torch.bfloat16)}


@pytest.mark.parametrize(
    ("name", "options", "width"),
    [("se", {}, 4), ("meca", {}, 2), ("se", {"reduction": 2}, 8), ("meca", {"rd_channels": 7}, 7)],
)
def test_hidden_width(name, options, width):
    assert ck.replace_attention(network(), name, **options)[1].rd_channels == width


@pytest.mark.parametrize(
    ("make", "widths"),
    [
        (lambda: ck.SqueezeExcite(C, rd_channels=3), (C, 3)),
        (lambda: ck.ChannelAttention(nn.Linear(2 * C, C)), (C, 1)),
        (lambda: EcaModule(C, use_mlp=True), (C, 1)),
        (lambda: library("timm.layers.GlobalContext")(C, rd_channels=5), (C, 5)),
        (lambda: library("timm.layers.EffectiveSEModule")(C), (C, 1)),
        (lambda: library("monai.networks.blocks.ChannelSELayer")(3, C), (C, 8)),
        (lambda: SqueezeExcitation(C, 6), (C, 6)),
    ],
)
def test_a_function_gets_the_widths_and_the_options(make, widths):
    model, calls = network(make()), []
    ck.accelerate(model)
    ck.replace_attention(model, lambda *args, **kw: calls.append((args, kw)) or nn.Tanh(), a=1)
    assert calls == [(widths, {"a": 1})]
    assert type(model[1]) is nn.Tanh


@pytest.mark.parametrize("name", ["ecaresnet26t", "eca_nfnet_l0", "eca_resnext26ts"])
def test_eca_channel_counts_come_from_the_layer_before(name):
    with torch.device("meta"):
        model = ck.replace_attention(timm.create_model(name), "gct")
        assert model(torch.empty(2, 3, 64, 64)).shape == (2, 1000)


def test_a_channels_last_block_stays_channels_last():
    model = nn.Sequential(SqueezeExciteCl(C))
    ck.replace_attention(ck.replace_attention(model, "se"), "gsaca").eval()
    x = torch.randn(2, 5, 7, C)
    torch.testing.assert_close(model(x), model[0].block(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


def test_a_shared_block_stays_shared():
    block = SqueezeExcitation(C, 4)
    model = ck.replace_attention(nn.Sequential(block, nn.Sequential(block), block), "eca")
    assert type(model[0]) is ck.ECA
    assert model[0] is model[1][0] is model[2]


def test_attention_left_in_place_is_named():
    with pytest.warns(UserWarning, match="left in place: SelectiveKernel"):
        ck.replace_attention(network().append(SelectiveKernel(C)), "none")


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda m, x, lengths=None: x * m.convs(x.mean((2, 3), True)), "also takes lengths"),
        (lambda m, x: x * m.convs(x.mean((2, 3), True)) + x * m.conv(x).sigmoid(), "does more"),
        (lambda m, x: m.conv(x * m.convs(x.mean((2, 3), True))), "does more"),
    ],
    ids=["lengths", "spatial branch", "inline"],
)
@pytest.mark.parametrize("is_registered", [False, True])
def test_a_block_that_would_break_is_refused(forward, reason, is_registered):
    block = written(forward)[0]
    del block.se
    if is_registered:
        ck.register_block(type(block), excite=lambda m, mean: m.convs(mean))
    with pytest.raises(ValueError, match=f"other than Written .its forward {reason}"):
        ck.replace_attention(nn.Sequential(block), "gsaca")


def test_a_block_of_any_name_is_replaced_and_spatial_attention_is_not():
    block = written(lambda m, x: x * m.convs(x.mean((2, 3), True)))[1]
    spatial = library("timm.layers.cbam.SpatialAttn")()
    model = ck.replace_attention(nn.Sequential(block, spatial), "gct")
    assert (model[0].channels, model[1]) == (C, spatial)


@pytest.mark.parametrize(
    ("block", "options", "error", "message"),
    [
        ("cbam", {}, ValueError, "block must be one of 'gsaca'"),
        (None, {}, TypeError, "block must be a name"),
        (ck.ECA(C), {}, TypeError, "got ECA"),
        (ck.ECA, {}, TypeError, "block must be a name"),
        (lambda channels, rd_channels: None, {}, TypeError, "must return a torch.nn.Module"),
        ("none", {"groups": 2}, TypeError, "takes no options"),
        ("gsaca", {"width": 2}, TypeError, "'width'"),
        ("gsaca", {"groups": 8}, ValueError, "for 1: groups must divide channels, 12"),
    ],
)
def test_an_error_names_its_cause_and_changes_nothing(block, options, error, message):
    model = nn.Sequential(SqueezeExcitation(C, 4), SqueezeExcitation(12, 4))
    with pytest.raises(error, match=message):
        ck.replace_attention(model, block, **options)
    assert all(type(module) is SqueezeExcitation for module in model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.ReLU()), "found none in Sequential"),
        (SqueezeExcitation(C, 4), "is one itself"),
        (nn.Sequential(EcaModule(C)), "cannot tell the channel count of 0"),
    ],
)
def test_unsuitable_models_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        ck.replace_attention(model, "gsaca")
