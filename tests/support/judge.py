"""Holds an op or a module to the accuracy rule."""

import copy

import torch

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.accuracy import find_errors


def assert_accurate(function, inputs, grad=None, candidate=None):
    """`function` on the current back end, or `candidate`, against `function` on the reference."""
    errors = find_errors(candidate or function, function, inputs, grad)
    assert not errors, "\n".join(errors)


def as_function(module):
    """The module as a function of its input and its parameters, and those parameters."""
    names = [name for name, _ in module.named_parameters()]

    def function(x, *weights):
        twin = copy.deepcopy(module).to(weights[0].dtype if weights else x.dtype)
        return torch.func.functional_call(twin, dict(zip(names, weights, strict=True)), (x,))

    return function, list(module.parameters())


def on_reference(function, *arguments):
    with ck.use_backend("reference"):
        return function(*arguments)
