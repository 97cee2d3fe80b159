"""Registered blocks are checked, the report is true, and reading a model leaves no trace."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from timm.layers import GatherExcite, SEModule
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.modules import module as torch_module
from torchvision.ops import Conv2dNormActivation, SqueezeExcitation

import chanattn_kernels as ck
from chanattn_kernels.convert import registry

from .support import CHANNELS as C
from .support import assert_same_function, network, twins, uses_kernels


class Recalibration(nn.Module):
    """Its branch on an inner size cannot be read."""

    def __init__(self):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.mlp = nn.Sequential(nn.Linear(C, 4), nn.ReLU(), nn.Linear(4, C), nn.Sigmoid())

    def forward(self, x):
        z = self.pool(x)
        if z.dim() == 3:
            z = z[None]
        return x * self.mlp(z.flatten(1))[:, :, None, None]


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.randn(12, 1))

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            return x * torch.sigmoid(self.slope * x.mean(2, keepdim=True))


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def only_reason(model):
    (entry,) = ck.accelerate(model).entries
    assert entry.status == "left alone"
    return entry.reason


OTHER_VERSIONS = {
    "residual": lambda self, x: x + x * self._scale(x),
    "clamped": lambda self, x: (x * self._scale(x)).clamp(max=6),
    "detached": lambda self, x: x * self._scale(x.detach()),
    "dropout": lambda self, x: x * F.dropout(self._scale(x), 0.1, self.training),
    "extra argument": lambda self, x, mask=None: x * self._scale(x),
    "no block": lambda self, x: x + self._scale(x),
}


@pytest.mark.parametrize("name", OTHER_VERSIONS)
def test_a_subclass_keeps_its_own_forward(name):
    stock = network(type("Revised", (SqueezeExcitation,), {"forward": OTHER_VERSIONS[name]})(C, 4))
    report = ck.accelerate(fast := copy.deepcopy(stock))
    is_fused = name not in ("detached", "no block")
    assert bool(report.fused) == uses_kernels(assert_same_function(stock, fast)) == is_fused


def test_a_forward_that_raises_is_left_to_raise():
    ck.accelerate(block := SEModule(C))
    del block.bn
    with pytest.raises(AttributeError, match="'bn'"):
        block(torch.randn(2, C, 5, 7))


def test_a_class_patched_after_the_swap_takes_effect_in_copies_too(monkeypatch):
    stock, fast = twins()
    saved = pickle.dumps(fast)
    monkeypatch.setattr(SqueezeExcitation, "forward", OTHER_VERSIONS["no block"])
    models = (fast, pickle.loads(saved), copy.deepcopy(fast))
    for model in models:
        assert_same_function(stock, model)
    monkeypatch.undo()
    for model in models:
        assert uses_kernels(assert_same_function(stock, model))


def test_a_subclass_that_only_builds_differently_is_fused():
    subclass = type("Mine", (SqueezeExcitation,), {})
    stock, fast = twins(network(subclass(C, 4)))
    assert isinstance(fast[1], subclass)
    assert uses_kernels(assert_same_function(stock, fast))


def test_checking_touches_no_generator_statistics_or_hooks():
    block, calls = SEModule(C, norm_layer=nn.BatchNorm2d), []
    for module in block.modules():
        module.register_forward_hook(lambda *_: calls.append("own"))
    state, generator = copy.deepcopy(block.state_dict()), torch.get_rng_state()
    with torch_module.register_module_forward_hook(lambda *_: calls.append("global")):
        assert ck.accelerate(block).fused
    assert not calls
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(module.training for module in block.modules())
    assert all(weight.grad is None for weight in block.parameters())
    torch.testing.assert_close(block.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
    ],
)
def test_accelerate_works_in_any_mode(context):
    with context():
        assert ck.accelerate(SEModule(C, norm_layer=nn.BatchNorm2d).half()).fused


def test_a_model_of_fake_tensors_can_be_accelerated():
    with FakeTensorMode():
        assert ck.accelerate(SEModule(C)).fused


def test_registering_is_advised_where_it_works():
    block = GatherExcite(C, use_mlp=False).double()
    assert only_reason(block).endswith("see register_block")
    ck.register_block(GatherExcite, ["mlp", "gate"])
    assert uses_kernels(assert_same_function(*twins(block)))


def test_a_registered_block_keeps_its_effects():
    class Storing(Recalibration):
        def forward(self, x):
            self.last_input = x
            return super().forward(x)

    ck.register_block(Storing, ["mlp"], pool="pool", pooled_shape="flat")
    assert only_reason(Storing()) == "it stores last_input"


def test_a_registered_chain_is_fused_and_replaced():
    ck.register_block(Recalibration, ["mlp"], pool="pool", pooled_shape="flat")
    stock, fast = twins(network(Recalibration()))
    assert ck.accelerate(fast).entries[0].status == "fused"
    assert uses_kernels(assert_same_function(stock, fast))
    assert ck.replace_attention(fast, "se")[1].w1.shape == (4, C)


def test_a_registered_function_keeps_its_gate():
    ck.register_block(
        Tempered,
        excite=lambda block, mean: torch.sigmoid(block.slope * mean),
        spatial_dims=1,
        channels=lambda block: len(block.slope),
    )
    x = torch.randn(2, 12, 9, dtype=torch.float64)
    assert uses_kernels(assert_same_function(*twins(Tempered().double()), x))


def test_a_wrong_registration_changes_nothing():
    ck.register_block(Recalibration, excite=lambda block, z: 2 * block.mlp(z), pooled_shape="flat")
    assert "another function" in only_reason(Recalibration())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ck.accelerate({}), TypeError, "model must be a torch.nn.Module; got dict"),
        (lambda: ck.restore(None), TypeError, "model must be"),
        (lambda: ck.register_block(Tempered(), ["a"]), TypeError, "cls must be"),
        (lambda: ck.register_block(Tempered, "mlp"), TypeError, "layers must be"),
        (lambda: ck.register_block(Tempered), ValueError, "got neither"),
        (lambda: ck.register_block(Tempered, excite="f"), TypeError, "excite must be"),
        (lambda: ck.register_block(Tempered, ["a"], pool=nn.Tanh()), TypeError, "pool must be"),
        (lambda: ck.register_block(Tempered, ["a"], spatial_dims=4), ValueError, "spatial_dims"),
        (lambda: ck.register_block(Tempered, ["a"], pooled_shape="x"), ValueError, "pooled_shape"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_report_prints_like_parts_on_one_line(monkeypatch):
    monkeypatch.undo()
    blocks = SEModule(C), SEModule(C), SEModule(C, add_maxpool=True), ck.ECA(C)
    model = nn.Sequential(*blocks, *[Conv2dNormActivation(C, C) for _ in "12"], SEModule(C))
    model.append(Recalibration())
    assert str(ck.accelerate(model)).splitlines() == [
        "Count  Class          First  Result",
        "2      SEModule       0      fused: block",
        "1      SEModule       2      passes fused: its own layers compute the gate",
        "1      ECA            3      left alone: it uses the kernels already",
        "1      SEModule       6      fused: norm, relu, block",
        "1      Recalibration  7      left alone: it branches on the size of an inner result; "
        "see register_block",
        "1      BatchNorm2d    4.1    fused: norm, relu",
        "Passes are fused on feature maps of 524,288 elements or more, which need a gradient or a "
        "maximum.",
        "A norm with no block is fused from 131,072 elements in training, 524,288 in inference and "
        "4,194,304 on a GPU.",
    ]
    assert "No global pool, gate and product was found" in str(ck.accelerate(nn.ReLU()))
