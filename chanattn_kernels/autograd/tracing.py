"""The way into the Functions for `torch.compile` and dispatch modes.

The operator `apply` is what the compiler's front end records. It is a composite that runs the same
Functions as an eager call, so autograd is written once. The compiler's back end then finds the two
operators that launch the kernels.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import stages
from ..ops import Inputs, Op
from ..version import __version__
from . import functions
from .operators import OperatorPlan, library, op_from_fields

_SCHEMA_TYPES = {str: "str", bool: "bool", float: "float", int: "int", tuple: "int[]"}
_OP_FIELDS = ", ".join(f"{_SCHEMA_TYPES[type(v)]} {name}" for name, v in Op()._asdict().items())


def apply(
    function: str, backend: str, op: Op, inputs: Inputs, placeholders: Sequence[Tensor] = ()
) -> list[Tensor]:
    """Runs the Function named "fused", "squeeze" or "scale", and lists its results."""
    run = torch.ops.chanattn_kernels.apply if torch.compiler.is_compiling() else _apply
    names = [each.name for each in stages.given_inputs(op, inputs)]
    tensors = [*[inputs[name] for name in names], *placeholders]
    return run(__version__, function, backend, " ".join(names), tensors, *op)


def _apply(
    version: str, function: str, backend: str, names: str, tensors: list[Tensor], *fields: Any
) -> list[Tensor]:
    """`version` only keeps the compiler's disk caches from serving another release's graphs."""
    plan = OperatorPlan(backend, op_from_fields(fields), names.split())
    if function == "fused":
        return [functions.fused(plan, *tensors)]
    if function == "squeeze":
        return list(functions.LinkedSqueeze.apply(plan, *tensors))
    return [functions.LinkedScale.apply(plan, *tensors)]


library.define(
    "apply(str version, str function, str backend, str names, Tensor[] tensors, "
    f"{_OP_FIELDS}) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
library.impl("apply", _apply, "CompositeImplicitAutograd")
