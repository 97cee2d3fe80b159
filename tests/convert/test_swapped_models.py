"""An accelerated model behaves as the stock one, whatever is done to it before or after."""

import copy
import io
import pickle

import pytest
import torch
from timm.layers import EcaModule, SEModule
from timm.layers.squeeze_excite import SqueezeExciteCl
from torch import nn
from torch.nn.modules import module as torch_module
from torch.nn.utils import parametrizations, prune
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck

from .support import CHANNELS as C
from .support import assert_same_function, feature_map, network, twins, uses_kernels


class LowRankAdapter(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Conv2d(base.in_channels, 2, 1, dtype=torch.float64)
        self.up = nn.Conv2d(2, base.out_channels, 1, dtype=torch.float64)

    def forward(self, z):
        return self.base(z) + self.up(self.down(z))


def setting(name, make):
    return lambda block: setattr(block, name, make(block))


def conv(*args, **options):
    return nn.Conv2d(*args, **options, dtype=torch.float64)


def doubling(module, args, result):
    return 2 * result


def doubling_gradient(module, gradients, *_):
    return (2 * gradients[0],)


def plain_function_gate(block):
    del block.scale_activation
    block.scale_activation = torch.tanh


KEEP_KERNELS = {
    "forward hook": lambda b: b.fc1.register_forward_hook(doubling),
    "pre-hook": lambda b: b.fc2.register_forward_pre_hook(lambda m, args: args[0] + 1),
    "in-place pre-hook": lambda b: b.fc1.register_forward_pre_hook(lambda m, a: a[0].mul_(2)),
    "backward hook": lambda b: b.fc1.register_full_backward_hook(doubling_gradient),
    "backward pre-hook": lambda b: b.fc2.register_full_backward_pre_hook(doubling_gradient),
    "hook on the gate": lambda b: b.scale_activation.register_forward_hook(doubling),
    "gate for the whole batch": lambda b: b.scale_activation.register_forward_hook(
        lambda m, args, gate: gate.mean(0)
    ),
    "hook on the block": lambda b: b.register_forward_hook(doubling),
    "backward hook on the block": lambda b: b.register_full_backward_hook(doubling_gradient),
    "pruning": lambda b: prune.l1_unstructured(b.fc1, "weight", 0.5),
    "weight norm": lambda b: parametrizations.weight_norm(b.fc2),
    "spectral norm": lambda b: parametrizations.spectral_norm(b.fc1),
    "adapter": setting("fc1", lambda b: LowRankAdapter(b.fc1)),
    "new layer": setting("fc1", lambda b: conv(C, 4, 1, bias=False)),
    "grouped layer": setting("fc1", lambda b: conv(C, 4, 1, groups=2)),
    "3x3 layer": setting("fc1", lambda b: conv(C, 4, 3, padding=1)),
    "activation with a kernel": setting("activation", lambda b: nn.SiLU()),
    "activation with dropout": setting(
        "activation", lambda b: nn.Sequential(nn.ReLU(), nn.Dropout())
    ),
    "gate": setting("scale_activation", lambda b: nn.Tanh()),
    "gate that is a function": plain_function_gate,
    "layer's own forward": lambda b: setattr(b.activation, "forward", torch.sin),
}
NEED_STOCK = {
    "gate that is a number": lambda b: b.scale_activation.register_forward_hook(lambda *_: 0.5),
    "max pool": setting("avgpool", lambda b: nn.AdaptiveMaxPool2d(1)),
    "larger pool": lambda b: setattr(b.avgpool, "output_size", (5, 1)),
    "hook on the pool": lambda b: b.avgpool.register_forward_hook(doubling),
    "own forward": setting("forward", lambda b: lambda x: x * b._scale(x) ** 2),
    "own _scale": setting("_scale", lambda b: torch.sigmoid),
}


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("name", [*KEEP_KERNELS, *NEED_STOCK])
def test_changes_to_a_block_take_effect(name, when):
    stock = network()
    fast = copy.deepcopy(stock)
    if when == "after":
        ck.accelerate(fast)
        fast(feature_map())
    for model in (stock, fast):
        torch.manual_seed(2)
        (KEEP_KERNELS | NEED_STOCK)[name](model[1])
    if when == "before":
        report = ck.accelerate(fast)
        assert bool(report.fused) == (name in KEEP_KERNELS or name == "gate that is a number")
    assert uses_kernels(assert_same_function(stock, fast)) == (name in KEEP_KERNELS)


def test_one_gate_for_all_channels_put_in_later():
    stock, fast = twins()
    fast(feature_map())
    stock[1].fc2 = fast[1].fc2 = conv(4, 1, 1)
    assert_same_function(stock, fast)


def test_own_layers_get_fused_passes_only_where_that_pays(monkeypatch):
    monkeypatch.undo()
    _, fast = twins(SqueezeExcitation(C, 4, activation=nn.ELU))
    large = torch.randn(2, C, 128, 128)
    assert uses_kernels(fast(large.clone().requires_grad_()))
    assert not uses_kernels(fast(large[:1].clone().requires_grad_()))
    assert not uses_kernels(fast(large))


def test_options_changed_after_the_swap_take_effect():
    stock, fast = twins(network(SEModule(C)))
    stock[1].add_maxpool = fast[1].add_maxpool = True
    assert_same_function(stock, fast)


@pytest.mark.parametrize("make", [SEModule, EcaModule, SqueezeExciteCl])
def test_hooks_see_what_they_saw_before(make):
    x, seen = feature_map(5, C).requires_grad_(), []
    for model in twins(make(C).double()):
        seen.append([])
        for layer in model.children():
            layer.register_forward_hook(lambda m, args, z: seen[-1].append((args[0], z.clone())))
        model(x)
    assert seen[0]
    torch.testing.assert_close(seen[1], seen[0])


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_global_hooks_see_every_layer(kind, monkeypatch):
    monkeypatch.setattr(torch_module, "_global_is_full_backward_hook", None)  # It would stay set.
    register = getattr(torch_module, f"register_module_{kind}_hook")
    seen = []
    for model in twins():
        seen.append([])
        with register(lambda module, *_: seen[-1].append(type(module).__name__)):
            model(feature_map().requires_grad_()).sum().backward()
    assert seen[0] == seen[1]
    assert "AdaptiveAvgPool2d" in seen[1]


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_a_legacy_backward_hook_sees_the_stock_gradients():
    x, seen = feature_map(), []
    for model in twins():
        model[1].register_backward_hook(lambda m, gradients, _: seen.append(gradients))
        model(x).sum().backward()
    torch.testing.assert_close(seen[1], seen[0])


def test_parameters_keys_and_optimizer_carry_over():
    stock = network()
    fast = copy.deepcopy(stock)
    parameters = list(fast.parameters())
    optimizers = [torch.optim.SGD(model.parameters(), 0.01) for model in (stock, fast)]
    ck.accelerate(fast)
    assert list(map(id, fast.parameters())) == list(map(id, parameters))
    x = feature_map()
    for model, optimizer in zip((stock, fast), optimizers, strict=True):
        model(x).square().mean().backward()
        optimizer.step()
    assert list(fast.state_dict()) == list(stock.state_dict())
    torch.testing.assert_close(fast.state_dict(), stock.state_dict())

    fast.load_state_dict((other := network()).state_dict())
    stock.load_state_dict(fast.state_dict())
    assert_same_function(other, fast)
    assert_same_function(stock, fast)


def test_other_models_are_untouched_and_twice_is_no_change():
    other, model = network(), network()
    report, cls = ck.accelerate(model), type(model[1])
    assert ck.accelerate(model) == report
    assert type(model[1]) is cls
    assert type(other[1]) is SqueezeExcitation
    assert not uses_kernels(other(feature_map()))


def test_restore_gives_back_the_stock_model():
    stock, fast = twins()
    assert (ck.restore(fast), ck.restore(fast)) == (1, 0)
    assert type(fast[1]) is SqueezeExcitation
    assert vars(fast[1]).keys() == vars(stock[1]).keys()
    assert not uses_kernels(assert_same_function(stock, fast))


def test_restore_keeps_a_class_that_was_put_on_top():
    stock, fast = twins()
    fast[1].__class__ = type("Wrapped", (type(fast[1]),), {"mark": 1})
    assert ck.restore(fast) == 1
    assert fast[1].mark == 1
    assert not uses_kernels(assert_same_function(stock, fast))


def test_a_shared_block_is_reported_once():
    block = SqueezeExcitation(C, 4).double()
    stock, fast = twins(nn.Sequential(block, nn.Tanh(), block))
    assert len(ck.accelerate(fast).entries) == 1
    assert_same_function(stock, fast)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0],
        lambda x: x[:0],
        lambda x: x.transpose(2, 3),
        lambda x: x[:, :, ::2],
        lambda x: x.as_subclass(type("Marked", (torch.Tensor,), {})),
    ],
    ids=["unbatched", "empty", "transposed", "sliced", "subclass"],
)
def test_unusual_inputs_give_the_stock_result(view):
    stock, fast = twins(network()[1])
    x = view(feature_map())
    y = assert_same_function(stock, fast, x)
    assert (type(y), y.stride()) == (type(stock(x)), stock(x).stride())


@pytest.mark.filterwarnings("ignore:Complex modules")
def test_complex_meta_and_keyword_inputs():
    stock, fast = twins(SqueezeExcitation(C, 4, activation=nn.Tanh).double())
    x = feature_map()
    torch.testing.assert_close(fast(input=x), stock(x))
    assert copy.deepcopy(fast).to("meta")(x.to("meta")).shape == x.shape
    stock, fast = twins(EcaModule(C))
    x = feature_map(dtype=torch.complex64)
    torch.testing.assert_close(fast.to(x.dtype)(x), stock.to(x.dtype)(x))


@pytest.mark.filterwarnings("ignore")  # Eager quantization is deprecated.
def test_a_quantized_network_still_runs():
    from torchvision.models.quantization.mobilenetv3 import QuantizableSqueezeExcitation

    quantization = torch.ao.quantization
    stock = quantization.QuantWrapper(QuantizableSqueezeExcitation(C, 4)).eval()
    fast, x = copy.deepcopy(stock), feature_map(dtype=torch.float32)
    assert ck.accelerate(fast).fused
    for model in (stock, fast):
        model.qconfig = quantization.default_qconfig
        quantization.prepare(model, inplace=True)(x)
        quantization.convert(model, inplace=True)
    assert torch.equal(fast(x), stock(x))


@pytest.mark.parametrize("act", [nn.ReLU, nn.ELU])
@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_autocast_gives_the_stock_dtype(dtype, autocast, act):
    stock, fast = twins(SqueezeExcitation(C, 4, activation=act))
    x = feature_map(dtype=dtype).requires_grad_()
    with torch.autocast("cpu", autocast):
        expected, found = stock(x), fast(x)
    assert uses_kernels(found) or dtype not in (torch.float32, autocast)
    assert found.dtype == expected.dtype
    exact = stock.double()(x.double())
    assert (found - exact).abs().max() <= 2 * (expected - exact).abs().max()


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
def test_copies_are_accelerated_and_independent(clone):
    stock, fast = twins()
    twin = clone(fast)
    nn.init.zeros_(fast[1].fc2.weight)
    ck.restore(fast)
    assert uses_kernels(assert_same_function(stock, twin))


def test_a_replica_runs_its_own_weights():
    """The steps of `torch.nn.parallel.replicate`, which itself needs several GPUs."""
    other, (_, fast) = network()[1], twins(network()[1])
    replica = fast._replicate_for_data_parallel()
    for name, layer in fast.named_children():
        setattr(replica, name, layer._replicate_for_data_parallel())
        for key, weight in getattr(other, name).named_parameters():
            setattr(getattr(replica, name), key, weight * 1)
    x = feature_map()
    assert uses_kernels(replica(x))
    torch.testing.assert_close(replica(x), other(x))


def test_functional_call_and_per_sample_gradients():
    weights, x = dict(network().named_parameters()), feature_map()[:, None]

    def per_sample(model):
        loss = torch.func.grad(lambda w, x: torch.func.functional_call(model, w, x).square().sum())
        return torch.func.vmap(loss, (None, 0))(weights, x)

    torch.testing.assert_close(*map(per_sample, twins()))
