"""What each stage takes, gives and saves for its backward.

The checks, the plans of both back ends, the fake kernels and the C++ binding all read these tables.
Shapes are written with these sizes:

    N  samples        C  channels        G  groups          R  hidden width
    F  filters        k  filter taps     P, Q  pooling windows down and across

A size that x does not fix is read from the first weight that has it.
"""

import enum
from collections.abc import Callable, Container
from typing import NamedTuple

import torch

from .ops import Op, takes_hard_max


class Role(enum.Enum):
    FEATURE_MAP = "feature map"  # (N, C, ...), dense in either layout.
    VECTOR = "vector"  # One row for each sample.
    WEIGHT = "weight"
    NOISE = "noise"  # Uniform numbers that the library draws. They take no gradient.
    CONSTANT = "constant"  # Takes no gradient.
    UPDATED = "updated"  # Running statistics, which the forward changes in place.


class Input(NamedTuple):
    name: str
    role: Role
    shape: str = ""
    optional: bool = False
    extra_ones: str = ""  # Where sizes of 1 may be added, "before" or "after", as convolutions do.
    when: Callable[[Op], bool] = lambda op: True
    is_kept: bool = True  # Whether the backward gets it too.
    dtype: torch.dtype | None = None  # Where it is not any of the four float types.


class Saved(NamedTuple):
    """Values that the forward keeps, in the accumulation dtype unless they have their own."""

    name: str
    shape: str
    when: Callable[[Op, torch.dtype], bool] = lambda op, dtype: True
    backend: str = ""  # The only back end that keeps them, if the other computes them again.
    dtype: torch.dtype | None = None


class Stage(NamedTuple):
    inputs: tuple[Input, ...] = ()
    saves: tuple[Saved, ...] = ()
    output: str = "N, C"


def _weight(name: str, shape: str, optional: bool = False, extra_ones: str = "") -> Input:
    return Input(name, Role.WEIGHT, shape, optional, extra_ones)


def _has_blend_input(op: Op, _: object = None) -> bool:
    return op.fusion in ("tensor", "adaptive")


_X = Input("x", Role.FEATURE_MAP)
_Z = Input("z", Role.VECTOR, "N, C", extra_ones="after")
_GATE = _Z._replace(name="gate")
_GROUPED = "G, C/G, C/G"

_PEAKS = (Saved("peak", "N, C"), Saved("tie_share", "N, C", backend="triton"))
# ∂gate/∂logit. Computed from the gate, it would lose its digits where the gate is near 1.
_GATE_DERIVATIVE = Saved("gate_derivative", "N, C", lambda op, _: op.scale)

POOLS = {
    "avg": Stage(),
    "energy": Stage(),
    "dct": Stage(),
    "max": Stage(saves=_PEAKS),
    "avg_max": Stage(saves=_PEAKS, output="N, 2, C"),
    "moments": Stage(
        saves=(Saved("mean", "N, C"), Saved("mean_remainder", "N, C", backend="triton")),
        output="N, 2, C",
    ),
    "ghp": Stage(
        saves=(
            Saved(
                "window_codes",  # Which elements of each window hold its maximum.
                "N, C, P, Q",
                lambda op, dtype: takes_hard_max(op.tau, dtype),
                backend="triton",
                dtype=torch.int16,
            ),
            # The two sums of the norm's backward that need Eq. 4's shares, and no dy.
            Saved("share_sums", "N, 2, C", lambda op, _: bool(op.norm), backend="triton"),
        )
    ),
    "window": Stage(output="N, C, P, Q"),
}

EXCITATIONS = {
    "grouped": Stage((_weight("weight", "G, out, C/G"),), output="N, G·out"),
    "gsamlp": Stage(
        (
            _weight("theta", _GROUPED),
            _weight("omega", _GROUPED),
            _weight("w", _GROUPED),
            Input("noise", Role.NOISE, "N, C", when=lambda op: op.has_dropout, dtype=torch.float32),
        ),
        (
            Saved("u", "N, C"),
            Saved("g_logit", "N, C"),  # After dropout.
            Saved("shuffled_blend", "N, C"),
            _GATE_DERIVATIVE,
        ),
    ),
    "mixed": Stage(
        (
            _weight("w1", "R, C"),
            _weight("w2", "R, C"),
            _weight("w3", "C, R"),
            _weight("theta", _GROUPED),
            Input("fusion", Role.WEIGHT, extra_ones="after", when=_has_blend_input),
            Input(
                "noise", Role.NOISE, "1", when=lambda op: op.fusion == "random", dtype=torch.float32
            ),
        ),
        (
            Saved("w1_product", "N, R"),
            Saved("w2_product", "N, R"),
            Saved("hidden", "N, R"),
            Saved("u_derivative", "N, C"),  # ∂gate/∂logit of the dense branch u.
            Saved("v_derivative", "N, C"),  # The same for the grouped branch v.
            Saved("u", "N, C", _has_blend_input),
            Saved("v", "N, C", _has_blend_input),
        ),
    ),
    "se": Stage(
        (
            _weight("w1", "R, C", extra_ones="after"),
            _weight("b1", "R", optional=True),
            _weight("w2", "C, R", extra_ones="after"),
            _weight("b2", "C", optional=True),
        ),
        (Saved("hidden_logit", "N, R"), Saved("hidden", "N, R"), _GATE_DERIVATIVE),
    ),
    "eca": Stage((_weight("weight", "k", extra_ones="before"),), (_GATE_DERIVATIVE,)),
    "clocal": Stage(
        (
            _weight("mix", "F, 2"),
            _weight("mix_bias", "F"),
            _weight("taps", "F, k"),
            _weight("bias", "1"),
        ),
        (Saved("filters", "3, k"), _GATE_DERIVATIVE),
    ),
}


def _statistics(role: Role, mode: str) -> list[Input]:
    is_read = role is Role.CONSTANT
    return [
        Input(name, role, "C", not is_read, when=lambda op: op.norm == mode, is_kept=is_read)
        for name in ("norm_running_mean", "norm_running_var")
    ]


# a = pre_act(x · norm_scale + norm_shift) goes into the block, and is never stored.
# y = post_act(branch_scale · block(a) + shortcut). With a post_act, the backward gets y too.
NEIGHBOURS = Stage(
    (
        _weight("norm_weight", "C", optional=True),
        _weight("norm_bias", "C", optional=True),
        *_statistics(Role.CONSTANT, "running"),
        Input("branch_scale", Role.CONSTANT, "N", optional=True, extra_ones="after"),
        Input("shortcut", Role.FEATURE_MAP, optional=True, is_kept=False),
        *_statistics(Role.UPDATED, "batch"),
        # If it comes with those two, it grows by 1 before they are updated.
        Input("norm_batches", Role.UPDATED, optional=True, is_kept=False, dtype=torch.int64),
    ),
    tuple(
        Saved(name, "C", lambda op, _: bool(op.norm))
        for name in ("norm_scale", "norm_shift", "norm_mean", "norm_inverse_std")
    ),
)


def inputs_of(op: Op) -> list[Input]:
    """In the order in which plans take them: the leading input first, those not kept last."""
    found = [_X] if op.pool or op.gives_feature_map else []
    if not op.pool and (op.excite or op.scale):
        found.append(_Z if op.excite else _GATE)
    if op.excite:
        found += EXCITATIONS[op.excite].inputs
    return [each for each in (*found, *NEIGHBOURS.inputs) if each.when(op)]


def given_inputs(op: Op, names: Container[str]) -> list[Input]:
    """Those that a call has, if it has these names. Its noise may be still to come."""
    return [each for each in inputs_of(op) if each.name in names or each.role is Role.NOISE]


def saves_of(op: Op, dtype: torch.dtype, backend: str) -> list[Saved]:
    """The stages' own values, and those that pass from one stage to the next."""
    found = [*NEIGHBOURS.saves, *(POOLS[op.pool].saves if op.pool else ())]
    if op.excite:
        found += EXCITATIONS[op.excite].saves
        found += [Saved("z", POOLS[op.pool].output)] if op.pool else []
        found += [Saved("gate", "N, C")] if op.scale else []
    found = [each for each in found if each.backend in ("", backend) and each.when(op, dtype)]
    # Rows of C values come first, where they stay aligned for wide loads.
    return sorted(found, key=lambda each: not each.shape.endswith("C"))


def output_of(op: Op) -> str:
    """The shape of the result of an op that gives a vector, or pools windows."""
    return (EXCITATIONS[op.excite] if op.excite else POOLS[op.pool]).output


def dimensions(shape: str) -> list[str]:
    return shape.split(", ") if shape else []


def size_of(dimension: str, sizes: dict[str, int]) -> int:
    """The value of a number, a size, or the quotient or product of two sizes."""
    if "/" in dimension:
        dividend, divisor = dimension.split("/")
        return sizes[dividend] // sizes[divisor]
    if "·" in dimension:
        first, second = dimension.split("·")
        return sizes[first] * sizes[second]
    return int(dimension) if dimension.isdigit() else sizes[dimension]


def shape_of(shape: str, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple([size_of(dimension, sizes) for dimension in dimensions(shape)])
