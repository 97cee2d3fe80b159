"""Blocks and their neighbours are found by what they compute, however that is written."""

import copy

import pytest
import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d, DropPath, convert_sync_batchnorm
from torch import nn
from torchvision.ops import Conv2dNormActivation, SqueezeExcitation, stochastic_depth

import chanattn_kernels as ck

from .support import CHANNELS as C
from .support import assert_same_training, feature_map, kernel_calls, written


def unpacked_sizes(self, x):
    b, c, _, _ = x.size()
    return x * self.mlp(F.adaptive_avg_pool2d(x, 1).view(b, c)).view(b, c, 1, 1).expand_as(x)


def sizes_of_the_vector(self, x):
    z = self.conv(x)
    pooled = z.mean((2, 3), keepdim=True)
    return z * self.mlp(pooled.view(pooled.size(0), -1)).view(pooled.shape)


def asserted(self, x):
    assert x.dim() == 4
    if x.shape[1] != self.fc1.in_features:
        raise ValueError("channels")
    return x * self.convs(x.mean((2, 3), keepdim=True))


def any_rank(self, x):
    gate = self.mlp(x.mean(tuple(range(2, x.ndim))))
    return x * gate.view(*x.shape[:2], *[1] * (x.ndim - 2))


def spelled_out_nonlinearities(self, x):
    hidden = self.reduce(x.mean((2, 3), keepdim=True))
    return x * (F.relu6(self.expand(hidden * torch.sigmoid(hidden)) + 3.0) / 6.0)


def eca(self, x):
    z = F.adaptive_avg_pool2d(x, 1).squeeze(-1).transpose(-1, -2)
    return x * torch.sigmoid(self.filter(z).transpose(-1, -2).unsqueeze(-1)).expand_as(x)


def cbam(self, x):
    mean, peak = F.adaptive_avg_pool2d(x, 1), F.adaptive_max_pool2d(x, 1)
    return x * (self.convs(mean) + self.convs(peak))


def wide(gate):
    return gate[:, :, None, None]


WHOLE = {
    "unpacked sizes": unpacked_sizes,
    "sizes of the vector": sizes_of_the_vector,
    "asserted": asserted,
    "any rank": any_rank,
    "spelled out": spelled_out_nonlinearities,
    "eca": eca,
    "indexed": lambda m, x: wide(m.mlp(x.mean([-2, -1]))) * x,
    "flattened": lambda m, x: x.mul(m.mlp(x.flatten(2).mean(2)).unsqueeze(2).unsqueeze(3)),
    "two means": lambda m, x: x * m.convs(x.mean(3, keepdim=True).mean(2, keepdim=True)),
    "full window": lambda m, x: torch.mul(x, m.convs(F.avg_pool2d(x, x.size()[2:]))),
    "sum": lambda m, x: x * wide(m.mlp(x.sum((2, 3)) / (x.shape[2] * x.shape[3]))),
    "squeezed": lambda m, x: x * m.mlp(F.adaptive_avg_pool2d(x, 1).squeeze()).view(-1, C, 1, 1),
    "maximum": lambda m, x: x * m.convs(x.amax((2, 3), keepdim=True)),
    "with a spatial branch": lambda m, x: asserted(m, x) + x * m.conv(x).sigmoid(),
}
PASSES = {
    "no gate function": lambda m, x: x * m.conv(x.mean((2, 3), keepdim=True)),
    "no layers": lambda m, x: x * x.mean((2, 3), keepdim=True).tanh().expand_as(x),
    "cbam": cbam,
    "shuffled": lambda m, x: (
        x * wide(m.mlp(x.mean((2, 3)).view(-1, 4, 4).transpose(1, 2).reshape(-1, C)))
    ),
}
NO_BLOCK = {
    "mean of rows": lambda m, x: x * m.convs(x.mean(2, keepdim=True)),
    "mean of channels": lambda m, x: x * x.mean(1, keepdim=True).sigmoid(),
    "spatial attention": lambda m, x: x * m.conv(x.amax(1, True).repeat(1, C, 1, 1)).sigmoid(),
    "mean of the batch too": lambda m, x: x * m.convs(x.mean((0, 2, 3), keepdim=True)),
    "plain sum": lambda m, x: x * m.convs(x.sum((2, 3), keepdim=True)),
    "sum over the wrong count": lambda m, x: x * m.convs(x.sum((2, 3), keepdim=True) / x.shape[2]),
    "two cells": lambda m, x: x * m.convs(F.adaptive_avg_pool2d(x, (None, 1))),
    "masked": lambda m, x: x * m.convs((x * (x > 0)).mean((2, 3), keepdim=True)),
    "cropped": lambda m, x: x * m.convs(x[:, :, ::2].mean((2, 3), keepdim=True)),
}


@pytest.mark.parametrize("name", [*WHOLE, *PASSES, *NO_BLOCK])
def test_a_block_is_told_by_its_structure(name):
    stock, fast, report = written((WHOLE | PASSES | NO_BLOCK)[name])
    status, calls = ("fused", 1) if name in WHOLE else ("passes fused", 2)
    assert [entry.status for entry in report.fused if not entry.path] == [status] * (
        name not in NO_BLOCK
    )
    for x in (feature_map(), feature_map().contiguous(memory_format=torch.channels_last)):
        assert assert_same_training(stock, fast, x) == [calls * (name not in NO_BLOCK)] * 2
    for x in (feature_map()[:1], feature_map(1, 1), feature_map(C, C), feature_map(1, 7)):
        assert_same_training(stock, fast, x)


@pytest.mark.parametrize("size", [(9,), (5, 7), (3, 4, 5)])
def test_one_two_and_three_dimensions(size):
    stock, fast, report = written(lambda m, x: any_rank(m, m.act(m.norm(x))), len(size))
    x = feature_map(*size)
    assert assert_same_training(stock, fast, x) > [0, 0]
    assert report.entries[0].status == "fused"
    assert assert_same_training(*written(any_rank)[:2], x) == [1, 1]


def test_tokens_with_their_channels_last():
    stock, fast, report = written(lambda m, x: x + x * m.mlp(x.mean(1)).unsqueeze(1))
    assert report.entries[0].steps == "block, shortcut"
    assert assert_same_training(stock, fast, feature_map(C)[:, :9].contiguous()) == [1, 1]


def test_a_gate_that_only_fits_by_chance_is_not_taken_for_one():
    """With W = C and H = N, an (N, C) gate broadcasts along the rows and columns."""
    stock, fast, _ = written(lambda m, x: x * m.mlp(x.mean((2, 3))))
    assert_same_training(stock, fast, feature_map(2, C))


def residual(self, x):
    y = self.se(self.norm(self.conv(x)))
    y += self.norm2(self.other(x))
    return y.relu_()


def drop_connect(self, x):
    y = self.norm(self.conv(x))
    if self.training:
        keep = 1 - self.rate
        y = y / keep * torch.floor(keep + torch.rand(y.shape[0], 1, 1, 1, dtype=y.dtype))
    return y + x


def into_the_shortcut(self, x):
    shortcut = alias = self.other(x)
    shortcut += self.norm(self.conv(x))
    return alias


def used_twice(self, x):
    a = self.act(self.norm(self.conv(x)))
    return self.se(a), a


NEIGHBOURS = {
    "norm, silu, block": lambda m, x: m.se(m.act(m.norm(m.conv(x)))),
    "norm, block, shortcut, relu": residual,
    "norm, relu6": lambda m, x: F.hardtanh(m.norm(x), 0.0, 6.0),
    "norm, hardswish": lambda m, x: (lambda u: u * F.relu6(u + 3) / 6)(m.norm(x)),
    "norm, leaky_relu": lambda m, x: F.leaky_relu(m.norm(x)),
    "norm, gelu, shortcut": lambda m, x: x + F.gelu(m.norm(x)),
    "gelu, block": lambda m, x: m.se(F.gelu(x)),
    "norm, stochastic depth, shortcut": drop_connect,
    "norm, block, stochastic depth, shortcut": lambda m, x: (
        stochastic_depth(m.se(m.norm(x)), m.rate, "row", m.training) + x
    ),
}


@pytest.mark.parametrize("steps", NEIGHBOURS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_neighbours_join_one_op(steps, layout):
    stock, fast, report = written(NEIGHBOURS[steps])
    assert steps in [entry.steps for entry in (*report.entries, *report.norms)]
    x = torch.randn(8, C, 5, 7, dtype=torch.float64).contiguous(memory_format=layout)
    assert assert_same_training(stock, fast, x) == [1, 1]


@pytest.mark.parametrize(
    ("forward", "calls"),
    [
        (into_the_shortcut, 0),
        (used_twice, 2),
        (lambda m, x: m.se(m.act(x)), 1),
        (lambda m, x: F.leaky_relu(m.norm(x), 0.2), 0),
        (lambda m, x: F.gelu(m.norm(x), approximate="tanh"), 0),
        (lambda m, x: torch.add(m.norm(x), x, alpha=2), 0),
        (lambda m, x: m.norm(x) + x.mean(0), 1),
        (lambda m, x: m.norm(x) + x.float(), 1),
        (lambda m, x: x.mT.contiguous().mT + m.norm(x), 1),
        (lambda m, x: stochastic_depth(m.norm(x), 0.5, "batch", True) + x, 1),
        (lambda m, x: m.norm(x) + m.norm(m.conv(x)), 1),
        (lambda m, x: m.norm(x) * torch.rand_like(x), 1),
    ],
)
def test_steps_that_an_op_cannot_take_over_stay_as_they_are(forward, calls):
    stock, fast, _ = written(forward)
    assert assert_same_training(stock, fast) == [calls, calls]
    x = feature_map()
    assert [y.stride() for y in fast(x)] == [y.stride() for y in stock(x)]


NORMS = {
    "cumulative": {"momentum": None},
    "no weights": {"affine": False},
    "no statistics": {"track_running_stats": False},
    "own eps": {"eps": 0.1, "momentum": 0.3},
}


@pytest.mark.parametrize("kind", [nn.BatchNorm2d, BatchNormAct2d])
@pytest.mark.parametrize("options", NORMS)
def test_a_norm_behaves_as_itself(kind, options):
    stock = nn.Sequential(kind(C, **NORMS[options]), nn.SiLU()).double()
    ck.accelerate(fast := copy.deepcopy(stock))
    for _ in range(2):
        assert assert_same_training(stock, fast) == [options != "cumulative"] * 2
    for model in (stock, fast):
        model.train()[0].eval()
    torch.testing.assert_close(fast(x := feature_map()), stock(x))
    torch.testing.assert_close(fast.state_dict(), stock.state_dict())


@pytest.mark.parametrize("kind", [nn.BatchNorm2d, BatchNormAct2d])
@pytest.mark.parametrize("shape", [(1, C, 1, 1), (2, C, 5), (2, C + 1, 5, 7)])
def test_a_norm_raises_its_own_errors(kind, shape):
    stock = nn.Sequential(nn.Tanh(), kind(C), nn.SiLU())
    ck.accelerate(fast := copy.deepcopy(stock))
    errors = []
    for model in (stock, fast):
        with pytest.raises((ValueError, RuntimeError, AssertionError)) as caught:
            model(torch.randn(shape))
        errors.append((caught.type, str(caught.value)))
    assert errors[1] == errors[0]


def test_running_statistics_with_no_counter(kernels):
    def forward(m, x):
        return F.batch_norm(x, m.norm.running_mean, m.norm.running_var, training=m.training).relu()

    stock, fast, _ = written(forward)
    x = feature_map().to(kernels)
    assert assert_same_training(stock.to(kernels), fast.to(kernels), x) == [1, 1]


@pytest.mark.parametrize(
    "convert", [convert_sync_batchnorm, nn.SyncBatchNorm.convert_sync_batchnorm]
)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_synchronised_norm_is_called(convert, when, monkeypatch):
    stock = nn.Sequential(BatchNormAct2d(C, act_layer=nn.SiLU), SqueezeExcitation(C, 4)).double()
    fast = copy.deepcopy(stock)
    if when == "after":
        ck.accelerate(fast)
        fast(feature_map())
        fast.load_state_dict(stock.state_dict())
    stock, fast = convert(stock), convert(fast)
    if when == "before":
        ck.accelerate(fast)
    asked = []
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: asked.append(True))
    assert assert_same_training(stock, fast) == [1, 1]
    assert len(asked) == 2  # Each training call looked for other ranks.


@pytest.mark.parametrize("name", ["gsaca", "meca", "se", "clocal"])
def test_our_own_blocks_take_their_neighbours_and_keep_their_draws(name):
    def forward(m, x):
        return m.drop(m.se(m.act(m.norm(m.conv(x))))) + x

    stock = written(forward)[0]
    stock.drop = DropPath(0.5)
    ck.replace_attention(stock, name)
    (entry,) = ck.accelerate(fast := copy.deepcopy(stock)).entries
    assert entry.steps.startswith("norm, silu, block")
    calls = assert_same_training(stock, fast, torch.randn(8, C, 5, 7, dtype=torch.float64))
    assert calls == [3 if name == "clocal" else 1] * 2


def test_attention_only_leaves_the_other_norms():
    model = nn.Sequential(*[Conv2dNormActivation(C, C) for _ in "12"], SqueezeExcitation(C, 4))
    for attention_only, calls in ((True, 1), (False, 2), (True, 1)):
        report = ck.accelerate(model.double(), attention_only=attention_only)
        assert (report.entries[0].steps, len(report.norms)) == ("norm, relu, block", calls - 1)
        assert kernel_calls(copy.deepcopy(model)(feature_map())) == calls
    assert ck.restore(model) == 1


def test_a_lone_norm_is_fused_only_where_that_pays(monkeypatch):
    monkeypatch.undo()
    model = Conv2dNormActivation(C, C, 1)
    assert "131,072 elements in training" in str(ck.accelerate(model))
    assert [kernel_calls(model(torch.randn(n, C, 64, 64))) for n in (1, 2)] == [0, 1]
