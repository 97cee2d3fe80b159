"""The fused ops.

A feature map x has shape (N, C, H, W); mean and max pooling also take (N, C, L) and
(N, C, D, H, W). It may be fp16, bf16, fp32 or fp64, channels-first or channels-last, and the result
matches it. Weights may have any of these dtypes. Everything between x and the result is computed in
fp32 (fp64 for fp64).

The blocks take their neighbours in a network as keywords: `norm`, `pre_act`, `shortcut`,
`branch_scale` and `post_act`. See `norm_act`.

Where an op draws no random numbers, `training` matters only to an export: with `training=False`,
hierarchical pooling at the default τ is recorded as `max_pool2d`, whose ties share no gradient.
"""

from collections.abc import Callable, Sequence

from torch import Tensor
from typing_extensions import Unpack

from . import checks
from .dispatch import check, run, run_around
from .neighbours import Neighbours, run_beside, run_block, run_fused
from .ops import ALL_POOLS, DEFAULT_TAU, NORM_ACT, SCALE, Op, mixed_op

__all__ = [
    "channel_attention",
    "channel_scale",
    "clocal",
    "eca",
    "fca",
    "global_hierarchical_pool",
    "global_pool",
    "grouped_linear",
    "gsaca",
    "gsamlp",
    "meca",
    "mixed_encoding",
    "mixed_encoding_scale",
    "norm_act",
    "smooth_max_pool2d",
    "squeeze_excite",
]

_CLOCAL = Op("avg_max", "clocal", True)


def global_hierarchical_pool(
    x: Tensor, tau: float = DEFAULT_TAU, *, training: bool = True
) -> Tensor:
    """(N, C, H, W) to (N, C): the mean of the smooth maxima of 3×3 windows (stride 3, padding 1).

    A window with maximum m has the value `m + τ·ln Σ exp((x − m)/τ)`, so tied maxima share its
    gradient equally. τ lies in [1e-30, 1e30].
    """
    return run(Op("ghp", tau=tau, training=training), {"x": x})


def global_pool(
    x: Tensor, pool: str, *, tau: float = DEFAULT_TAU, grid: int = 7, training: bool = True
) -> Tensor:
    """Any squeeze on its own.

    "avg", "max" (ties share the gradient), "ghp", "energy" (Σx²) and "dct" (as in `fca`) give
    (N, C). "avg_max" and "moments" (mean and unbiased variance) give (N, 2, C).
    """
    checks.choice("pool", pool, ALL_POOLS)
    return run(Op(pool, tau=tau, training=training, grid=grid), {"x": x})


def smooth_max_pool2d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    tau: float = DEFAULT_TAU,
    *,
    training: bool = True,
) -> Tensor:
    """Like `max_pool2d`, with `m + τ·ln Σ exp((x − m)/τ)` for each window. Windows may overlap."""
    window = checks.window(kernel_size, stride, padding)
    return run(Op("window", tau=tau, training=training, window=window), {"x": x})


def grouped_linear(z: Tensor, weight: Tensor, shuffle: bool = False) -> Tensor:
    """(N, G·in) to (N, G·out): group g is multiplied by `weight[g]`, of shape (out, in).

    With `shuffle`, the result's channel `g·out + j` moves to `j·G + g`.
    """
    return run(Op(excite="grouped", shuffle=shuffle), {"z": z, "weight": weight})


def gsamlp(
    z: Tensor,
    theta: Tensor,
    omega: Tensor,
    w: Tensor,
    *,
    dropout: float = 0.2,
    training: bool = False,
) -> Tensor:
    """(N, C) to logits (N, C). The weights have shape (G, C/G, C/G).

    g = sigmoid(dropout(grouped(z, omega)))
    logits = grouped(shuffle(z·(1 − g) + grouped(z, theta)·g), w)
    """
    op = Op(excite="gsamlp", training=training, dropout=dropout)
    return run(op, {"z": z, "theta": theta, "omega": omega, "w": w})


def mixed_encoding(
    z: Tensor,
    w1: Tensor,
    w2: Tensor,
    w3: Tensor,
    theta: Tensor,
    *,
    fusion: str | Tensor = "random",
    training: bool = False,
) -> Tensor:
    """(N, C) to a gate (N, C). `w1` and `w2` are (R, C), `w3` (C, R), `theta` (G, C/G, C/G).

        u = sigmoid(w3 @ ((w2 @ z) · sigmoid(w1 @ z)))
        v = sigmoid(grouped(z, theta))
        gate = (1 − λ)·u + λ·v

    `fusion` sets λ: "random" (0 or 1, drawn once for each call in training; else ½), "avg" (½),
    "mlp" (0), "grouped" (1) or a tensor of one element. "mul" gives u·v.
    """
    name, blend = checks.fusion(fusion)
    op = mixed_op("", False, DEFAULT_TAU, name, training)
    return run(op, {"z": z, "w1": w1, "w2": w2, "w3": w3, "theta": theta, "fusion": blend})


def mixed_encoding_scale(
    x: Tensor,
    z: Tensor,
    w1: Tensor,
    w2: Tensor,
    w3: Tensor,
    theta: Tensor,
    *,
    fusion: str | Tensor = "random",
    training: bool = False,
) -> Tensor:
    """`x · mixed_encoding(z)`, for a z of shape (N, C) that you pooled yourself."""
    name, blend = checks.fusion(fusion)
    op = mixed_op("", True, DEFAULT_TAU, name, training)
    return run(op, {"x": x, "z": z, "w1": w1, "w2": w2, "w3": w3, "theta": theta, "fusion": blend})


def channel_scale(x: Tensor, gate: Tensor) -> Tensor:
    """`x · gate`, for a gate of shape (N, C) or (N, C, 1, 1)."""
    return run(SCALE, {"x": x, "gate": gate})


def gsaca(
    x: Tensor,
    theta: Tensor,
    omega: Tensor,
    w: Tensor,
    *,
    pool: str = "ghp",
    tau: float = DEFAULT_TAU,
    dropout: float = 0.2,
    training: bool = False,
    **neighbours: Unpack[Neighbours],
) -> Tensor:
    """`x · sigmoid(gsamlp(pool(x)))`. `pool` is "ghp", "avg" or "max"."""
    op = Op(checks.block_pool(pool), "gsamlp", True, tau, training, dropout)
    return run_block(op, neighbours, {"x": x, "theta": theta, "omega": omega, "w": w})


def meca(
    x: Tensor,
    w1: Tensor,
    w2: Tensor,
    w3: Tensor,
    theta: Tensor,
    *,
    pool: str = "ghp",
    tau: float = DEFAULT_TAU,
    fusion: str | Tensor = "random",
    training: bool = False,
    **neighbours: Unpack[Neighbours],
) -> Tensor:
    """`x · mixed_encoding(pool(x))`. `pool` is "ghp", "avg" or "max"."""
    name, blend = checks.fusion(fusion)
    op = mixed_op(checks.block_pool(pool), True, tau, name, training)
    return run_block(
        op, neighbours, {"x": x, "w1": w1, "w2": w2, "w3": w3, "theta": theta, "fusion": blend}
    )


def clocal(
    x: Tensor,
    mix: Tensor,
    mix_bias: Tensor,
    taps: Tensor,
    bias: Tensor,
    **neighbours: Unpack[Neighbours],
) -> Tensor:
    """The Channel Locality block. The weights have shapes (F, 2), (F,), (F, k) and (1,).

    h[f, c] = mix[f, 0]·mean[c] + mix[f, 1]·max[c] + mix_bias[f]     (0 outside the channels)
    y = x · sigmoid(bias + Σ taps[f, t]·h[f, c + t − ⌊(k − 1)/2⌋])
    """
    return run_block(
        _CLOCAL, neighbours, {"x": x, "mix": mix, "mix_bias": mix_bias, "taps": taps, "bias": bias}
    )


def squeeze_excite(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    *,
    pool: str = "avg",
    act: str = "relu",
    gate: str = "sigmoid",
    tau: float = DEFAULT_TAU,
    training: bool = True,
    **neighbours: Unpack[Neighbours],
) -> Tensor:
    """`x · gate(w2 @ act(w1 @ pool(x) + b1) + b2)`. The biases may be None.

    `w1` is (R, C) and `w2` (C, R); weights of 1×1 convolutions are taken as they are. `act` is
    "relu", "silu", "gelu", "hardswish" or "leaky_relu" (slope 0.01); `gate` is "sigmoid" or
    "hardsigmoid".
    """
    op = Op(checks.block_pool(pool), "se", True, tau, training, act=act, gate=gate)
    return run_block(op, neighbours, {"x": x, "w1": w1, "b1": b1, "w2": w2, "b2": b2})


def eca(
    x: Tensor,
    weight: Tensor,
    *,
    pool: str = "avg",
    gate: str = "sigmoid",
    tau: float = DEFAULT_TAU,
    training: bool = True,
    **neighbours: Unpack[Neighbours],
) -> Tensor:
    """`x · gate(filter(pool(x)))`: a zero-padded filter, (k,) or (1, 1, k), along the channels."""
    op = Op(checks.block_pool(pool), "eca", True, tau, training, gate=gate)
    return run_block(op, neighbours, {"x": x, "weight": weight})


def fca(
    x: Tensor, w1: Tensor, w2: Tensor, *, grid: int = 7, **neighbours: Unpack[Neighbours]
) -> Tensor:
    """Bias-free SE that pools channel c with 2-D DCT basis number ⌊16c/C⌋ of FcaNet's sixteen.

    x is first average-pooled to `grid` × `grid` cells, with `grid` from 7 to 1,024.
    """
    return run_block(Op("dct", "se", True, grid=grid), neighbours, {"x": x, "w1": w1, "w2": w2})


def channel_attention(
    x: Tensor,
    excite: Callable[[Tensor], Tensor],
    *,
    pool: str = "avg",
    tau: float = DEFAULT_TAU,
    grid: int = 7,
    training: bool = True,
    **neighbours: Unpack[Neighbours],
) -> Tensor:
    """`x · excite(global_pool(x, pool))`, with the gradient of x written in one pass.

    `excite` gets the pooled vector in fp32 (fp64 for fp64) and returns a gate for `channel_scale`.
    """
    checks.choice("pool", pool, ALL_POOLS)
    squeeze = Op(pool, tau=tau, training=training, grid=grid, keeps_precision=True)
    if neighbours:
        check(squeeze, {"x": x})
    return run_beside(lambda a: run_around(squeeze, a, excite), x, **neighbours)


def norm_act(
    x: Tensor,
    norm: Callable[[Tensor], Tensor] | None,
    act: str | None = None,
    *,
    shortcut: Tensor | None = None,
    branch_scale: Tensor | None = None,
    post_act: str | None = None,
) -> Tensor:
    """`post_act(branch_scale[n] · act(norm(x)) + shortcut)`, where each step is optional.

    A block takes the same arguments as keywords, with `act` named `pre_act`, and runs between
    `act` and `branch_scale`. The normalised feature map is never stored or rounded to 16 bits.

    - `norm` is a module, and behaves as calling it would. `nn.BatchNorm1d`, `2d` and `3d` and
      torchvision's `FrozenBatchNorm2d` are fused. Any other, or one with hooks, is called.
    - `act` is "relu", "relu6", "silu", "hardswish", "gelu" or "leaky_relu" (slope 0.01).
    - `shortcut` has the shape of x. The result has the dtype and the layout of x.
    - `branch_scale` has shape (N,) and takes no gradient. It is stochastic depth's draw.
    - `post_act` is "relu".
    """
    return run_fused(
        NORM_ACT,
        {"x": x},
        norm=norm,
        pre_act=act,
        shortcut=shortcut,
        branch_scale=branch_scale,
        post_act=post_act,
    )
