"""A block between its neighbours in a network. Each step is optional.

a = pre_act(norm(x))
y = post_act(branch_scale[n] · block(a) + shortcut)
"""

from collections.abc import Callable
from typing import Any, TypedDict

import torch
from torch import Tensor

from . import checks, dispatch, norms
from .ops import NORM_ACT, Op

_FUSED_POOLS = ("avg", "ghp")


class Neighbours(TypedDict, total=False):
    """The keywords that every block takes. `functional.norm_act` explains them."""

    norm: Callable[[Tensor], Tensor] | None
    pre_act: str | None
    shortcut: Tensor | None
    branch_scale: Tensor | None
    post_act: str | None


def run_block(op: Op, neighbours: Neighbours, inputs: dict[str, Any]) -> Tensor:
    """One op where the kernels have it, else `norm_act` on each side of the block's own."""
    if not neighbours:
        return dispatch.run(op, inputs)
    if op.pool in _FUSED_POOLS:
        return run_fused(op, inputs, **neighbours)
    dispatch.check(op, inputs)
    return run_beside(lambda a: dispatch.run(op, {**inputs, "x": a}), inputs["x"], **neighbours)


def run_beside(
    block: Callable[[Tensor], Tensor],
    x: Tensor,
    *,
    norm: Any = None,
    pre_act: str | None = None,
    shortcut: Tensor | None = None,
    branch_scale: Tensor | None = None,
    post_act: str | None = None,
) -> Tensor:
    """For a block whose result has the shape of x."""
    has_tail = shortcut is not None or branch_scale is not None or post_act is not None
    if has_tail:  # Before the norm changes its statistics.
        op = NORM_ACT._replace(post_act=checks.post_act(post_act))
        dispatch.check(op, {"x": x, "shortcut": shortcut, "branch_scale": branch_scale})
    if norm is not None or pre_act is not None:
        x = run_fused(NORM_ACT, {"x": x}, norm=norm, pre_act=pre_act)
    y = block(x)
    if not has_tail:
        return y
    return run_fused(
        NORM_ACT, {"x": y}, shortcut=shortcut, branch_scale=branch_scale, post_act=post_act
    )


def run_fused(
    op: Op,
    inputs: dict[str, Any],
    *,
    norm: Any = None,
    pre_act: str | None = None,
    shortcut: Tensor | None = None,
    branch_scale: Tensor | None = None,
    post_act: str | None = None,
) -> Tensor:
    """`op` is `NORM_ACT`, or a block with mean or hierarchical pooling. It adds to `inputs`."""
    x = inputs["x"]
    if isinstance(branch_scale, Tensor) and branch_scale.requires_grad:
        branch_scale = branch_scale.detach()
    inputs["branch_scale"], inputs["shortcut"] = branch_scale, shortcut
    activations = checks.pre_act(pre_act), checks.post_act(post_act)
    batch_norm = None if norm is None else norms.read(norm, x)
    if batch_norm:
        op = op.between(*activations, *batch_norm.options)
        inputs.update(batch_norm.inputs)
    else:
        op = op.between(*activations)
        if norm is not None:
            if not callable(norm):
                raise TypeError(f"norm must be a module or None; got {type(norm).__name__}")
            dispatch.check(op, inputs)  # Before the norm changes its statistics.
            inputs["x"] = x = norm(x)
    if isinstance(shortcut, Tensor) and isinstance(x, Tensor) and shortcut.dtype != x.dtype:
        return _run_in_one_dtype(op, inputs)
    return dispatch.run(op, inputs)


def _run_in_one_dtype(op: Op, inputs: dict[str, Any]) -> Tensor:
    """In the wider of the two, since rounding the shortcut first would move the ReLU's corner."""
    x, shortcut = inputs["x"], inputs["shortcut"]
    checks.tensor("x", x)
    checks.tensor("shortcut", shortcut)
    dtype = torch.promote_types(x.dtype, shortcut.dtype)
    return dispatch.run(op, {**inputs, "x": x.to(dtype), "shortcut": shortcut.to(dtype)}).to(
        x.dtype
    )
