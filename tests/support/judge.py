"""Holds an op or a module to the accuracy rule."""

import chanattn_kernels as ck
from chanattn_kernels.selfcheck.accuracy import as_function, find_errors

__all__ = ["as_function", "assert_accurate", "on_reference"]


def assert_accurate(function, inputs, grad=None, candidate=None):
    """`function` on the current back end, or `candidate`, against `function` on the reference."""
    errors = find_errors(candidate or function, function, inputs, grad)
    assert not errors, "\n".join(errors)


def on_reference(function, *arguments):
    with ck.use_backend("reference"):
        return function(*arguments)
