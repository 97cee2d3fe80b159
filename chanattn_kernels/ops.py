"""The options of a fused call. `stages` describes its tensors."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

DEFAULT_TAU = 1e-12

# Up to here, τ·ln 9 is under 1e-11, so outside fp64 a window's value may be its plain maximum.
HARD_MAX_TAU = 4e-12

GHP_WINDOW = (3, 3, 3, 3, 1, 1)  # Like `Op.window`.

POOLS = ("ghp", "avg", "max")
ALL_POOLS = (*POOLS, "avg_max", "moments", "energy", "dct")
ACTIVATIONS = ("relu", "silu", "gelu", "hardswish", "leaky_relu")
PRE_ACTIVATIONS = (*ACTIVATIONS, "relu6")
GATES = ("sigmoid", "hardsigmoid")
FUSIONS = ("random", "avg", "mlp", "grouped", "mul")
_FIXED_BLENDS = {"random": 0.5, "avg": 0.5, "mlp": 0.0, "grouped": 1.0}

# A call's tensors, by the names in `stages`. An optional one that was not given is left out.
Inputs = dict[str, Tensor]


class Op(NamedTuple):
    """Squeeze, excite and scale, each optional: x → z → gate → x · gate.

    With no pool, z is an input, and with no excitation either, the gate is. With no scale, the
    result is the vector. The pool "window" (Eq. 3) stands alone and gives a smaller feature map.

    The fields from `pre_act` on are the neighbours of a block with mean or hierarchical pooling.
    With no stage at all, they are the whole op.
    """

    pool: str = ""
    excite: str = ""
    scale: bool = False
    tau: float = DEFAULT_TAU
    training: bool = False
    dropout: float = 0.0  # gsamlp
    fusion: str = "fixed"  # mixed: this and `blend` come from `mixed_op`.
    blend: float = 0.0
    act: str = "relu"  # se
    gate: str = "sigmoid"  # se, eca
    shuffle: bool = False  # grouped
    grid: int = 7  # dct
    window: tuple[int, ...] = ()  # Kernel size, stride and padding, each as (rows, columns).
    keeps_precision: bool = False  # A pool's result stays in the accumulation dtype.
    pre_act: str = ""
    post_act: str = ""
    norm: str = ""  # The statistics that it uses: "batch" or "running".
    eps: float = 0.0
    momentum: float = 0.0
    is_cumulative: bool = False  # The momentum is 1 over the count of batches.

    def between(self, *neighbours: Any) -> "Op":
        """This op with its fields from `pre_act` on, several times as fast as `_replace`."""
        block: tuple[Any, ...] = self[:_FIRST_NEIGHBOUR]
        return Op(*block, *neighbours)

    @property
    def gives_feature_map(self) -> bool:
        """Whether the result, and so its gradient, is a feature map and not a vector."""
        return self.scale or self.pool == "window" or not (self.pool or self.excite)

    @property
    def has_dropout(self) -> bool:
        return self.training and self.dropout > 0


_FIRST_NEIGHBOUR = Op._fields.index("pre_act")
SCALE = Op(scale=True)
NORM_ACT = Op()


def mixed_op(pool: str, scale: bool, tau: float, fusion: str, training: bool) -> Op:
    """Mixed encoding, with `fusion` resolved to what this one call does.

    The modes are "fixed" (λ is `blend`), "random" (λ is 1 if the noise is under ½, else 0),
    "tensor" (λ is an input), "adaptive" (its logit is) and "mul" (the product of the branches).
    """
    if fusion in _FIXED_BLENDS and not (fusion == "random" and training):
        return Op(pool, "mixed", scale, tau, training, 0.0, "fixed", _FIXED_BLENDS[fusion])
    return Op(pool, "mixed", scale, tau, training, 0.0, fusion)


def takes_hard_max(tau: float, dtype: torch.dtype, taps: int = 9) -> bool:
    """Whether the plain maximum may stand for a window's value, which is up to τ·ln(taps) more."""
    return tau <= HARD_MAX_TAU and tau * math.log(taps) < 1e-11 and dtype != torch.float64


def accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of sums, pooled vectors and gates."""
    return torch.promote_types(dtype, torch.float32)


def leading_input(inputs: Inputs) -> Tensor:
    """x, or z where there is no feature map: it decides the device, the dtype and the back end."""
    return inputs["x"] if "x" in inputs else inputs["z"]
