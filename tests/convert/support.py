"""Stock blocks, and the comparison of an accelerated model with its stock twin."""

import copy
import importlib

import torch
from torch import nn
from torchvision.ops import SqueezeExcitation

import chanattn_kernels as ck

CHANNELS = 16


def library(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def feature_map(*size, dtype=torch.float64):
    return 3 * torch.randn(2, CHANNELS, *(size or (5, 7)), dtype=dtype)


def network(block=None):
    """Its block is `network()[1]`."""
    block = block or SqueezeExcitation(CHANNELS, 4)
    return nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 1), block).double()


def twins(stock=None):
    """A stock model and an accelerated copy."""
    stock = stock or network()
    fast = copy.deepcopy(stock)
    assert ck.accelerate(fast).fused
    return stock, fast


def uses_kernels(y):
    """Whether one of the library's autograd Functions is in the graph of y."""
    pending, seen = [y.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    functions = [getattr(node, "_forward_cls", type) for node in seen]
    return any(function.__module__.startswith("chanattn_kernels") for function in functions)


def result_and_gradients(model, x):
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    y = model(x)
    grad = torch.randn(y.shape, dtype=y.dtype)
    return y, torch.autograd.grad(y, [x, *model.parameters()], grad, allow_unused=True)


def assert_same_function(stock, fast, x=None):
    """In fp64, to `assert_close`'s default tolerance. Returns the accelerated result."""
    x = feature_map() if x is None else x
    expected, found = result_and_gradients(stock, x), result_and_gradients(fast, x)
    torch.testing.assert_close(found, expected)
    return found[0]
