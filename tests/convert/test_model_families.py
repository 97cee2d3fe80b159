"""A quick part of the survey in bench/families.py, and whole models from other libraries."""

import pytest
import torch
from monai.networks.blocks import SEResNetBottleneck
from transformers import RegNetConfig, RegNetModel

from bench import families
from chanattn_kernels.convert import forward, swap

from .support import assert_same_function, twins

FAMILIES = families.families()


@pytest.mark.parametrize(
    ("family", "name", "blocks"),
    [
        ("torchvision.mobilenetv3", "mobilenet_v3_small", 9),
        ("torchvision.efficientnet", "efficientnet_b0", 16),
        ("timm.mobilenetv3", "lcnet_035", 2),
        ("timm.regnet", "regnety_002", 13),
        ("timm.byobnet", "eca_resnext26ts", 8),
        ("timm.vovnet", "ese_vovnet19b_slim_dw", 4),
    ],
)
def test_a_model_keeps_its_outputs_and_gradients(family, name, blocks):
    report, error = families.check(FAMILIES[family][name])
    assert (len(report.fused), report.left_alone) == (blocks, [])
    assert error <= families.TOLERANCE


def test_the_survey_notices_a_wrong_block_behind_a_zero_scale(monkeypatch):
    def slightly_wrong(*args):
        y = forward.fused_forward(*args)
        return y + 1e-3 * y.square()  # The next BatchNorm would undo a scale or a shift.

    monkeypatch.setattr(swap, "fused_forward", slightly_wrong)
    assert families.check(FAMILIES["timm.regnet"]["regnety_002"]).error > families.TOLERANCE


def test_the_survey_picks_the_smallest_model_with_attention():
    assert families.representatives(FAMILIES["torchvision.regnet"]) == ["regnet_y_400mf"]


def test_a_transformers_model():
    config = RegNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2], groups_width=8)
    stock, fast = twins(RegNetModel(config).double())
    x = torch.randn(2, 3, 32, 32, dtype=torch.float64)
    torch.testing.assert_close(fast(x).last_hidden_state, stock(x).last_hidden_state)


def test_a_monai_volume_stage():
    model = SEResNetBottleneck(3, inplanes=16, planes=4, groups=1, reduction=4)
    x = torch.randn(2, 16, 4, 5, 6, dtype=torch.float64)
    assert_same_function(*twins(model.double().eval()), x)
