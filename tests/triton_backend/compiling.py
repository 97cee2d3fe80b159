"""Tests that compile share a process of their own: one that interprets cannot also compile."""

import functools
import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch

import chanattn_kernels as ck
from tests.support.cases import CASES, in_layout
from tests.support.stand_in import compile_only


def without_interpreter(test):
    """The test may take parameters that can be pickled, but no fixtures."""

    @functools.wraps(test)
    def forward(**parameters):
        with mock.patch.dict(os.environ):
            os.environ.pop("TRITON_INTERPRET", None)
            outcome = _worker().submit(_call, test.__module__, test.__name__, parameters)
        return outcome.result()

    return forward


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _call(module, name, parameters):
    return getattr(importlib.import_module(module), name).__wrapped__(**parameters)


def unwritten_inputs(name, shape, dtype=torch.bfloat16, layout="nchw"):
    """Inputs of a case whose activations take no memory, however large, until they are touched."""
    case = CASES[name]
    small = (1, shape[1], *[2] * len(shape[2:]))
    weights = case.inputs(small, dtype, weights=torch.promote_types(dtype, torch.float32))
    order = in_layout(torch.empty((2, 2, 2, 2)), layout).dim_order()
    x = torch.empty_permuted(shape, order, dtype=dtype)
    z = torch.empty(shape[:2], dtype=dtype)
    leaves = [(x if kind == "x" else z).requires_grad_() for kind in case.takes]
    return leaves + weights[len(leaves) :]


def launches_of(name, inputs, arch=86, make_grad=torch.empty_like):
    """The launches of a case's forward, and those of its backward."""
    with compile_only(arch) as launches, ck.use_backend("triton"):
        result = CASES[name](*inputs)
        forward = len(launches)
        torch.autograd.grad(result, [t for t in inputs if t.requires_grad], make_grad(result))
    return launches[:forward], launches[forward:]


def all_launches_of(*arguments):
    forward, backward = launches_of(*arguments)
    return forward + backward
