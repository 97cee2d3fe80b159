"""Blocks in doubt are left alone, with a reason; checking one leaves no trace."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from timm.layers import SEModule
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.modules import module as torch_module
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck
from chanattn_kernels.convert import registry, swap

from .support import CHANNELS as C
from .support import assert_same_function, network, twins, uses_kernels


class Recalibration(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.mlp = nn.Sequential(nn.Linear(C, 4), nn.ReLU(), nn.Linear(4, C), nn.Sigmoid())

    def forward(self, x):
        return x * self.mlp(self.pool(x).flatten(1))[:, :, None, None]


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.randn(12, 1))

    def forward(self, x):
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
    "extra layer": lambda self, x: x * self.extra(self._scale(x)),
    "extra argument": lambda self, x, mask=None: x * self._scale(x),
    "pair": lambda self, x: (x * self._scale(x), None),
}


def another_version(name):
    """torchvision's block, as a later release might write it."""
    forward = OTHER_VERSIONS[name]
    forward.__qualname__ = "Revised.<lambda>"
    cls = type("Revised", (SqueezeExcitation,), {"forward": forward})
    registry._registered[cls] = registry.find_recipe(SqueezeExcitation)[1]
    return cls


@pytest.mark.parametrize("name", OTHER_VERSIONS)
def test_another_version_of_a_class_is_left_alone(name):
    block = (cls := another_version(name))(C, 4).eval()
    block.extra = nn.Identity()
    nn.init.zeros_(block.fc2.weight)  # With these weights, a detached input would not show.
    assert only_reason(block).startswith(("its forward", "it could not be checked"))
    assert type(block) is cls


@pytest.mark.parametrize("known", [True, False])
def test_a_stored_block_that_fails_the_check_is_loaded_stock_with_a_warning(known):
    cls = another_version("residual") if known else Recalibration
    stock = cls(C, 4) if known else cls()
    block = swap.blank_block(cls, "the fingerprint of other code")
    with pytest.warns(UserWarning, match="another function" if known else "register_block"):
        block.__setstate__(vars(stock))
    assert type(block) is cls
    assert vars(block).keys() == vars(stock).keys()


def test_a_renamed_layer_is_reported():
    block = SEModule(C)
    del block.bn
    assert "'bn'" in only_reason(block)


def test_a_class_patched_after_the_swap_takes_effect_in_copies_too(monkeypatch):
    stock, fast = twins()
    saved = pickle.dumps(fast)
    monkeypatch.setattr(SqueezeExcitation, "forward", OTHER_VERSIONS["residual"])
    models = (fast, pickle.loads(saved), copy.deepcopy(fast))
    for model in models:
        assert_same_function(stock, model)
    assert only_reason(fast) == "SqueezeExcitation.forward is patched"
    monkeypatch.undo()
    for model in models:
        assert uses_kernels(assert_same_function(stock, model))


@pytest.mark.parametrize("method", ["forward", "_scale"])
def test_a_subclass_with_its_own_method_is_left_alone(method):
    subclass = type("Mine", (SqueezeExcitation,), {method: lambda self, x: x})
    assert only_reason(subclass(C, 4)) == f"its class overrides SqueezeExcitation.{method}"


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


def test_unknown_blocks_are_reported_but_not_their_owners():
    by_name = type("SELayer", (nn.Module,), {})()
    owner = type("SEBlock", (nn.Sequential,), {})(Recalibration(), by_name, nn.SELU(), ck.ECA(C))
    entries = ck.accelerate(owner).entries
    assert [(entry.path, entry.status) for entry in entries] == [(p, "left alone") for p in "013"]
    assert "register_block" in entries[0].reason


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


def test_the_report_prints_like_blocks_on_one_line():
    model = nn.Sequential(SEModule(C), SEModule(C), SEModule(C, add_maxpool=True), Recalibration())
    assert str(ck.accelerate(model)).splitlines() == [
        "Blocks  Class          First  Result        Why",
        "2       SEModule       0      fused",
        "1       SEModule       2      passes fused  its own layers compute the gate",
        "1       Recalibration  3      left alone    its class is unknown; see register_block",
    ]
    assert str(ck.accelerate(nn.ReLU())) == "No channel attention found."
