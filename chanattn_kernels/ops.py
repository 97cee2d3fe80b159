"""The description of a fused call that every layer shares."""

from typing import NamedTuple

import torch
from torch import Tensor

DEFAULT_TAU = 1e-12

# Up to here, τ·ln 9 is under 1e-11, so outside fp64 a window's value may be its plain maximum.
HARD_MAX_TAU = 4e-12

POOLS = ("ghp", "avg", "max")
PAIR_POOLS = ("avg_max", "moments")  # These give z of shape (N, 2, C).
ALL_POOLS = (*POOLS, *PAIR_POOLS, "energy", "dct")
ACTIVATIONS = ("relu", "silu", "gelu", "hardswish", "leaky_relu")
GATES = ("sigmoid", "hardsigmoid")
FUSIONS = ("random", "avg", "mlp", "grouped", "mul")
FIXED_BLENDS = {"avg": 0.5, "mlp": 0.0, "grouped": 1.0}

WEIGHT_NAMES = {
    "": (),
    "grouped": ("weight",),
    "gsamlp": ("theta", "omega", "w"),
    "mixed": ("w1", "w2", "w3", "theta", "fusion"),
    "se": ("w1", "b1", "w2", "b2"),
    "eca": ("weight",),
    "clocal": ("mix", "mix_bias", "taps", "bias"),
}

# (x, z, *weights). x is None with no pool and no scale; z is None with a pool.
Inputs = tuple[Tensor | None, ...]


class Op(NamedTuple):
    """Squeeze, excite and scale, each optional: x → z → gate → x · gate.

    With no pool, z is an input. With no excitation, the gate is z. With no scale, the result is
    the vector. The pool "window" (Eq. 3) stands alone and gives a smaller map.
    """

    pool: str = ""
    excite: str = ""
    scale: bool = False
    tau: float = DEFAULT_TAU
    training: bool = False
    dropout: float = 0.0  # gsamlp
    fusion: str = "avg"  # mixed: one of FUSIONS, "tensor" (λ is a weight) or "adaptive" (its logit)
    act: str = "relu"  # se
    gate: str = "sigmoid"  # se, eca
    shuffle: bool = False  # grouped
    grid: int = 7  # dct
    window: tuple[int, ...] = ()  # Kernel size, stride and padding, each as (rows, columns).
    wide: bool = False  # A pool's result stays in the accumulation dtype.

    @property
    def gives_map(self) -> bool:
        """Whether the result, and so its gradient, is a map and not a vector."""
        return self.scale or self.pool == "window"

    @property
    def drops(self) -> bool:
        """Whether the call takes noise of shape (N, C); elements under `dropout` are dropped."""
        return self.excite == "gsamlp" and self.training and self.dropout > 0

    @property
    def tosses(self) -> bool:
        """Whether the call takes noise of shape (1,); under ½ it means λ = 1, else λ = 0."""
        return self.excite == "mixed" and self.training and self.fusion == "random"


SCALE = Op(scale=True)


def takes_hard_max(tau: float, dtype: torch.dtype) -> bool:
    """Whether the plain maximum may stand for a window's value."""
    return tau <= HARD_MAX_TAU and dtype != torch.float64


def accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of sums, pooled vectors and gates."""
    return torch.promote_types(dtype, torch.float32)


def leading_input(inputs: Inputs) -> Tensor:
    """x, or z where there is no map: it decides the device, the dtype and the back end."""
    lead = inputs[1] if inputs[0] is None else inputs[0]
    assert lead is not None
    return lead


def pooled_size(x: Tensor, window: tuple[int, ...]) -> tuple[int, int]:
    """The number of windows down and across."""
    rows, columns, row_stride, column_stride, row_padding, column_padding = window
    return (
        (x.shape[2] + 2 * row_padding - rows) // row_stride + 1,
        (x.shape[3] + 2 * column_padding - columns) // column_stride + 1,
    )
