"""Stock blocks, and the comparison of an accelerated model with its stock twin."""

import copy
import importlib
import random

import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck
from chanattn_kernels.convert import fusions

CHANNELS = 16


def fuse_any_size(monkeypatch):
    monkeypatch.setattr(fusions, "FEWEST_ELEMENTS_TO_SPLIT", 0)
    for use in fusions.FEWEST_ELEMENTS_FOR_A_NORM:
        monkeypatch.setitem(fusions.FEWEST_ELEMENTS_FOR_A_NORM, use, 0)


def library(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def feature_map(*size, dtype=torch.float64):
    return 3 * torch.randn(2, CHANNELS, *(size or (5, 7)), dtype=dtype)


def network(block=None):
    """Its block is `network()[1]`."""
    block = block or SqueezeExcitation(CHANNELS, 4)
    return nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 1), block).double()


class Parts(nn.Module):
    """Layers for a forward that a test writes as a function."""

    def __init__(self, dims=2):
        super().__init__()
        conv, norm = getattr(nn, f"Conv{dims}d"), getattr(nn, f"BatchNorm{dims}d")
        self.conv, self.other = conv(CHANNELS, CHANNELS, 1), conv(CHANNELS, CHANNELS, 1)
        self.reduce, self.expand = conv(CHANNELS, 4, 1), conv(4, CHANNELS, 1)
        self.fc1, self.fc2 = nn.Linear(CHANNELS, 4), nn.Linear(4, CHANNELS)
        self.filter = nn.Conv1d(1, 1, 3, padding=1, bias=False)
        self.norm, self.norm2, self.act = norm(CHANNELS), norm(CHANNELS), nn.SiLU(inplace=True)
        self.se = SqueezeExcitation(CHANNELS, 4)
        self.flag, self.rate, self.calls, self.log = False, 0.25, 0, []
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.4)

    def mlp(self, z):
        return torch.sigmoid(self.fc2(self.fc1(z).relu()))

    def convs(self, z):
        return self.expand(self.reduce(z).relu()).sigmoid()


def written(forward, dims=2):
    """A stock model with this forward, an accelerated copy, and the report."""
    stock = type("Written", (Parts,), {"forward": forward})(dims).double()
    fast = copy.deepcopy(stock)
    return stock, fast, ck.accelerate(fast)


def twins(stock=None):
    """A stock model and an accelerated copy."""
    stock = stock or network()
    fast = copy.deepcopy(stock)
    assert ck.accelerate(fast).fused
    return stock, fast


def kernel_calls(y):
    """How many of the library's autograd Functions are in the graph of y."""
    pending, seen = [y.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    functions = [getattr(node, "_forward_cls", type) for node in seen]
    return sum(function.__module__.startswith("chanattn_kernels") for function in functions)


def uses_kernels(y):
    return kernel_calls(y) > 0


def result_and_gradients(model, x):
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    y = model(x)
    grad = torch.randn(y.shape, dtype=y.dtype)
    return y, torch.autograd.grad(y, [x, *model.parameters()], grad, allow_unused=True)


def assert_same_training(stock, fast, *inputs):
    """Outputs, gradients, buffers, draws and inputs, in both modes. Returns the kernel calls."""
    calls = []
    for training in (True, False):
        outcomes = []
        for model in (stock, fast):
            torch.manual_seed(1)
            random.seed(1)
            leaves = [x.detach().requires_grad_() for x in inputs or [feature_map()]]
            given = [leaf.clone() for leaf in leaves]
            result = model.train(training)(*given)
            y = torch.cat([part.flatten() for part in tree_leaves(result)])
            wanted = [*leaves, *(weight for weight in model.parameters() if weight.requires_grad)]
            gradients = torch.autograd.grad(y, wanted, torch.randn_like(y), allow_unused=True)
            outcomes.append((result, gradients, list(model.buffers()), given, torch.rand(1)))
        torch.testing.assert_close(outcomes[1], outcomes[0], rtol=1e-6, atol=1e-7)
        calls.append(kernel_calls(y))
    return calls


def assert_same_function(stock, fast, x=None):
    """In fp64, to `assert_close`'s default tolerance. Returns the accelerated result."""
    x = feature_map() if x is None else x
    expected, found = result_and_gradients(stock, x), result_and_gradients(fast, x)
    torch.testing.assert_close(found, expected)
    return found[0]
