"""Whenever anything could change or watch what a layer computes, that layer runs."""

import contextlib
import copy
import functools
from unittest import mock

import pytest
import timm.layers.activations
import torch
import torch.nn.functional as F
from timm.layers import EcaModule, SEModule
from timm.layers.squeeze_excite import SqueezeExciteCl
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck
from tests.support.processes import run_python

from .support import CHANNELS as C
from .support import assert_same_function, feature_map, twins, uses_kernels

BLOCKS = {
    "torchvision": lambda: SqueezeExcitation(C, 4),
    "timm": lambda: SEModule(C),
    "hard": lambda: SEModule(C, gate_layer=timm.layers.activations.HardSigmoid),
    "linear": lambda: SqueezeExciteCl(C),
    "eca": lambda: EcaModule(C),
}
# A block, and something that its stock forward calls.
PATCHES = [
    ("torchvision", SqueezeExcitation, "forward"),
    ("torchvision", SqueezeExcitation, "_scale"),
    ("torchvision", nn.Conv2d, "forward"),
    ("torchvision", nn.Conv2d, "_conv_forward"),
    ("torchvision", nn.Conv2d, "__call__"),
    ("torchvision", nn.ReLU, "forward"),
    ("torchvision", nn.AdaptiveAvgPool2d, "forward"),
    ("torchvision", nn.Module, "__call__"),
    ("torchvision", nn.Module, "_call_impl"),
    ("torchvision", F, "conv2d"),
    ("torchvision", F, "relu"),
    ("torchvision", F, "adaptive_avg_pool2d"),
    ("torchvision", torch, "relu"),
    ("torchvision", torch, "sigmoid"),
    ("torchvision", Tensor, "__mul__"),
    ("timm", nn.Identity, "forward"),
    ("timm", Tensor, "mean"),
    ("timm", Tensor, "sigmoid"),
    ("hard", timm.layers.activations, "hard_sigmoid"),
    ("hard", F, "relu6"),
    ("linear", F, "linear"),
    ("eca", F, "conv1d"),
]
over_patches = pytest.mark.parametrize(
    ("block", "owner", "name"), PATCHES, ids=lambda value: getattr(value, "__name__", value)
)


def patched(owner, name):
    """Shifts the function's results, in a wrapper that takes its name as such wrappers do."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def shifted(*args, **kwargs):
        return original(*args, **kwargs).sub(0.25)

    return mock.patch.object(owner, name, shifted)


def models_and_input(block="torchvision"):
    return *twins(BLOCKS[block]().double()), feature_map(5, C)


@over_patches
def test_a_patch_takes_effect_for_as_long_as_it_lasts(block, owner, name):
    stock, fast, x = models_and_input(block)
    before = fast(x)
    with patched(owner, name):
        assert not torch.allclose(assert_same_function(stock, fast, x), before)
    assert uses_kernels(assert_same_function(stock, fast, x))


@over_patches
def test_a_patch_made_before_accelerate(block, owner, name):
    stock = BLOCKS[block]().double()
    fast = copy.deepcopy(stock)
    with patched(owner, name):
        ck.accelerate(fast)
        assert_same_function(stock, fast, feature_map(5, C))


def test_patches_made_before_the_import():
    script = """if True:
        import copy, functools, torch, torch.nn.functional as F
        from torchvision.ops import SqueezeExcitation

        conv2d, forward = F.conv2d, torch.nn.ReLU.forward
        F.conv2d = functools.wraps(conv2d)(lambda *args: conv2d(*args).round())
        torch.nn.ReLU.forward = torch.nn.Tanh.forward
        import chanattn_kernels as ck

        stock, x = SqueezeExcitation(16, 4), 9 * torch.randn(2, 16, 5, 7)
        for undo in (lambda: 0, lambda: setattr(F, "conv2d", conv2d)):
            undo()
            print(ck.accelerate(fast := copy.deepcopy(stock)).entries[0].status)
            torch.testing.assert_close(fast(x), stock(x))
        torch.nn.ReLU.forward = forward
        print(ck.accelerate(fast).entries[0].status)
    """
    assert run_python("-c", script).stdout.splitlines() == ["passes fused"] * 2 + ["fused"]


class Impostor:
    """Claims to be the function that it stands for, as the proxies of `wrapt` do."""

    def __init__(self, function):
        self.__name__ = function.__name__

    def __eq__(self, other):
        return True

    def __call__(self, x):
        return x.tanh()


def sigmoid(x):
    return x.tanh()


@pytest.mark.parametrize(
    "stand_in",
    [
        torch.tanh,
        F.tanh,
        sigmoid,
        functools.partial(torch.tanh),
        mock.Mock(wraps=torch.tanh),
        Impostor(torch.sigmoid),
    ],
    ids=["builtin", "PyTorch's own", "namesake", "partial", "mock", "proxy"],
)
def test_any_kind_of_callable_can_be_a_patch(stand_in):
    stock, fast, x = models_and_input()
    with mock.patch.object(torch, "sigmoid", stand_in):
        assert_same_function(stock, fast, x)


@pytest.mark.parametrize("name", ["_conv_forward", "_call_impl"])
def test_a_patch_on_one_layer(name):
    stock, fast, x = models_and_input()
    with patched(stock.fc1, name), patched(fast.fc1, name):
        assert uses_kernels(assert_same_function(stock, fast, x))


def test_a_patch_on_the_accelerated_class():
    stock, fast, x = models_and_input()
    with patched(type(fast), "_scale"), patched(stock, "_scale"):
        assert_same_function(stock, fast, x)


class Delegating(SqueezeExcitation):
    def forward(self, x):
        return super().forward(x)


def test_a_patch_on_a_base_class():
    stock, fast = twins(Delegating(C, 4).double())
    assert uses_kernels(assert_same_function(stock, fast))
    with patched(SqueezeExcitation, "forward"):
        assert_same_function(stock, fast)


def test_a_weight_that_its_class_computes():
    stock, fast, x = models_and_input()
    rounded = property(lambda layer: layer._parameters["weight"].round(decimals=1))
    with mock.patch.object(nn.Conv2d, "weight", rounded, create=True):
        assert_same_function(stock, fast, x)


@pytest.mark.parametrize(
    ("block", "owner", "name"),
    [("torchvision", F, "linear"), ("torchvision", Tensor, "mean"), ("timm", torch, "sigmoid")],
)
def test_a_patch_that_the_stock_block_never_meets_changes_nothing(block, owner, name):
    stock, fast, x = models_and_input(block)
    with patched(owner, name), ck.use_backend("reference"):
        assert_same_function(stock, fast, x)


def test_a_compiled_layer_runs():
    stock, fast, x = models_and_input()
    torch.compiler.reset()
    for model in (stock, fast):
        model.fc1.compile(backend=lambda graph, inputs: lambda *args: [2 * graph(*args)[0]])
    assert_same_function(stock, fast, x)


class RoundedConvolutions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result + (result.round() - result).detach() if func is torch.conv2d else result


class RoundedOperators(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result.round() if func is torch.ops.aten.convolution.default else result


@pytest.mark.parametrize("mode", [RoundedConvolutions, RoundedOperators])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_mode_takes_effect(mode, when):
    with mode() if when == "before" else contextlib.nullcontext():
        stock, fast, x = models_and_input()
    with mode():
        rounded = assert_same_function(stock, fast, x)
    plain = assert_same_function(stock, fast, x)
    assert uses_kernels(plain)
    assert not torch.allclose(rounded, plain)


def test_modes_that_watch_see_the_stock_calls():
    class Recorder(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls[-1].append(func)
            return func(*args, **(kwargs or {}))

    *models, x = models_and_input()
    calls, counts = [], []
    for model in models:
        calls.append([])
        with Recorder():
            model(x)
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        counts.append(counter.get_total_flops())
    assert calls[1] == calls[0] != []
    assert counts[1] == counts[0] > 0


def test_a_default_device_stays_fused():
    stock, fast, x = models_and_input()
    with torch.device("cpu"):
        assert uses_kernels(assert_same_function(stock, fast, x))
    torch.set_default_device("cpu")
    try:
        assert uses_kernels(assert_same_function(stock, fast, x))
    finally:
        torch.set_default_device(None)


def test_fake_tensors():
    stock, fast, x = models_and_input()
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert fast(mode.from_tensor(x)).shape == x.shape

    def traced(model):
        call = functools.partial(torch.func.functional_call, model)
        return make_fx(lambda w, x: call(w, x), tracing_mode="fake")(model.state_dict(), x)

    assert traced(fast).code == traced(stock).code


class Doubling(Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return 2 * result.as_subclass(Tensor) if func is torch.conv2d else result


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_tensor_subclass_sees_its_convolution(name):
    stock, fast, x = models_and_input()
    before = fast(x)
    for layer in (stock.fc2, fast.fc2):
        setattr(layer, name, nn.Parameter(getattr(layer, name).detach().as_subclass(Doubling)))
    torch.testing.assert_close(fast(x), stock(x))
    assert not torch.allclose(fast(x), before)


@pytest.mark.filterwarnings("ignore")  # Eager quantization is deprecated.
def test_quantization_aware_training_reaches_the_layers():
    quantization = torch.ao.quantization
    stock, fast = twins(SqueezeExcitation(C, 4))
    for model in (stock, fast):
        model.qconfig = quantization.default_qat_qconfig
        quantization.prepare_qat(model, inplace=True)
    assert_same_function(stock, fast, feature_map(dtype=torch.float32))
