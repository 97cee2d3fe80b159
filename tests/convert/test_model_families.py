"""A quick part of the survey in bench/families.py, and whole models from other libraries."""

import pytest
import timm
import torch
from monai.networks.blocks import SEResNetBottleneck

import chanattn_kernels as ck
from bench import families, other_libraries
from chanattn_kernels.convert import fusions
from chanattn_kernels.selfcheck.memory import kept_bytes

from .support import assert_same_function, assert_same_training, twins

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
    run_block = fusions.run_block

    def slightly_wrong(*args):
        y = run_block(*args)
        return y + 1e-3 * y.square()  # The next BatchNorm would undo a scale or a shift.

    monkeypatch.setattr(fusions, "run_block", slightly_wrong)
    assert families.check(FAMILIES["timm.regnet"]["regnety_002"]).error > families.TOLERANCE


def test_the_survey_picks_the_smallest_model_with_attention():
    assert families.representatives(FAMILIES["torchvision.regnet"]) == ["regnet_y_400mf"]


@pytest.mark.parametrize(
    ("library", "name", "blocks"), [("transformers", "regnet", 3), ("monai", "EfficientNet", 16)]
)
def test_a_model_of_another_library(library, name, blocks):
    report, error = families.check(*other_libraries.FAMILIES[library]()[name])
    assert (len(report.fused), report.left_alone) == (blocks, [])
    assert error <= families.TOLERANCE


@pytest.mark.parametrize("family", ["timm.efficientnet", "torchvision.efficientnet"])
def test_efficientnet_keeps_under_two_thirds_for_its_backward(family):
    x = torch.randn(2, 3, 96, 96)
    stock, fast = (
        kept_bytes(model, lambda m=model: m(x))
        for model in twins(FAMILIES[family]["efficientnet_b0"]())
    )
    assert fast <= 0.65 * stock


def test_feature_extraction_by_hooks_and_checkpointing():
    options = {"features_only": True, "feature_cls": "hook", "drop_path_rate": 0.3}
    stock, fast = (timm.create_model("regnety_002", **options).double() for _ in range(2))
    fast.load_state_dict(stock.state_dict())
    assert ck.accelerate(fast).fused
    x = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    assert min(assert_same_training(stock, fast, x)) > 10
    stock, fast = twins(timm.create_model("lcnet_035", drop_path_rate=0.3).double())
    for model in (stock, fast):
        model.set_grad_checkpointing()
    assert min(assert_same_training(stock, fast, x)) > 10


def test_a_monai_volume_stage():
    model = SEResNetBottleneck(3, inplanes=16, planes=4, groups=1, reduction=4)
    x = torch.randn(2, 16, 4, 5, 6, dtype=torch.float64)
    assert_same_function(*twins(model.double().eval()), x)
