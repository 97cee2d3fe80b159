"""The launches that a case makes, compiled but not run."""

import torch

from tests.support.backends import compiling_for
from tests.support.cases import CASES, in_layout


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


def launches_of(name, inputs, gpu="a5000", make_grad=torch.empty_like):
    """The launches of a case's forward, and those of its backward."""
    with compiling_for(gpu) as launches:
        result = CASES[name](*inputs)
        forward = len(launches)
        torch.autograd.grad(result, [t for t in inputs if t.requires_grad], make_grad(result))
    return launches[:forward], launches[forward:]


def all_launches_of(*arguments):
    forward, backward = launches_of(*arguments)
    return forward + backward


def assert_fits(launches):
    assert launches
    for binary in {launch.binary for launch in launches}:
        assert binary.registers > 0
        assert binary.spilled_bytes == 0, f"{binary} spills {binary.spilled_bytes} bytes"
        assert binary.shared_bytes <= 64 << 10, binary  # What the smallest target has.
