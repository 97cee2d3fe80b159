"""The definition of every op, in plain PyTorch, with the signatures of `functional`.

The formulas are in `pooling` and `excitations`. Each function here computes in fp32 (fp64 for
fp64), rounds once at the end, and draws the same random numbers as the fused op.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from .. import checks
from ..ops import ALL_POOLS, DEFAULT_TAU, Inputs, Op, leading_input
from .pipeline import draw_noise, evaluate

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
    "smooth_max_pool2d",
    "squeeze_excite",
]


def global_hierarchical_pool(
    x: Tensor, tau: float = DEFAULT_TAU, *, training: bool = True
) -> Tensor:
    """The mean of the smooth maxima of 3×3 windows (Eq. 3 to 5)."""
    return _run(Op("ghp", tau=tau, training=training), (x, None))


def global_pool(
    x: Tensor, pool: str, *, tau: float = DEFAULT_TAU, grid: int = 7, training: bool = True
) -> Tensor:
    """Any squeeze on its own."""
    checks.choice("pool", pool, ALL_POOLS)
    return _run(Op(pool, tau=tau, training=training, grid=grid), (x, None))


def smooth_max_pool2d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    tau: float = DEFAULT_TAU,
    *,
    training: bool = True,
) -> Tensor:
    """Smooth-max pooling with any window (Eq. 3)."""
    window = checks.window(kernel_size, stride, padding)
    return _run(Op("window", tau=tau, training=training, window=window), (x, None))


def grouped_linear(z: Tensor, weight: Tensor, shuffle: bool = False) -> Tensor:
    """A block-diagonal linear map."""
    return _run(Op(excite="grouped", shuffle=shuffle), (None, z, weight))


def gsamlp(
    z: Tensor,
    theta: Tensor,
    omega: Tensor,
    w: Tensor,
    *,
    dropout: float = 0.2,
    training: bool = False,
) -> Tensor:
    """The logits of Algo. 1."""
    return _run(Op(excite="gsamlp", training=training, dropout=dropout), (None, z, theta, omega, w))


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
    """The gate of Algo. 2."""
    name, blend = checks.fusion(fusion)
    op = Op(excite="mixed", training=training, fusion=name)
    return _run(op, (None, z, w1, w2, w3, theta, blend))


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
    """`x · mixed_encoding(z)`."""
    name, blend = checks.fusion(fusion)
    op = Op("", "mixed", True, training=training, fusion=name)
    return _run(op, (x, z, w1, w2, w3, theta, blend))


def channel_scale(x: Tensor, gate: Tensor) -> Tensor:
    """`x · gate`."""
    return _run(Op(scale=True), (x, gate))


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
) -> Tensor:
    """`x · sigmoid(gsamlp(pool(x)))`."""
    op = Op(checks.block_pool(pool), "gsamlp", True, tau, training, dropout)
    return _run(op, (x, None, theta, omega, w))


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
) -> Tensor:
    """`x · mixed_encoding(pool(x))`."""
    name, blend = checks.fusion(fusion)
    op = Op(checks.block_pool(pool), "mixed", True, tau, training, fusion=name)
    return _run(op, (x, None, w1, w2, w3, theta, blend))


def clocal(x: Tensor, mix: Tensor, mix_bias: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    """The Channel Locality block."""
    return _run(Op("avg_max", "clocal", True), (x, None, mix, mix_bias, taps, bias))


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
) -> Tensor:
    """Squeeze-and-Excitation."""
    op = Op(checks.block_pool(pool), "se", True, tau, training, act=act, gate=gate)
    return _run(op, (x, None, w1, b1, w2, b2))


def eca(
    x: Tensor,
    weight: Tensor,
    *,
    pool: str = "avg",
    gate: str = "sigmoid",
    tau: float = DEFAULT_TAU,
    training: bool = True,
) -> Tensor:
    """Efficient Channel Attention."""
    return _run(
        Op(checks.block_pool(pool), "eca", True, tau, training, gate=gate), (x, None, weight)
    )


def fca(x: Tensor, w1: Tensor, w2: Tensor, *, grid: int = 7) -> Tensor:
    """Frequency channel attention."""
    return _run(Op("dct", "se", True, grid=grid), (x, None, w1, None, w2, None))


def channel_attention(
    x: Tensor,
    excite: Callable[[Tensor], Tensor],
    *,
    pool: str = "avg",
    tau: float = DEFAULT_TAU,
    grid: int = 7,
    training: bool = True,
) -> Tensor:
    """`x · excite(pool(x))`."""
    checks.choice("pool", pool, ALL_POOLS)
    return channel_scale(
        x, excite(_run(Op(pool, tau=tau, training=training, grid=grid, wide=True), (x, None)))
    )


def _run(op: Op, inputs: Inputs) -> Tensor:
    if not checks.is_symbolic(*inputs):
        checks.call(op, inputs)
    return evaluate(op, inputs, draw_noise(op, leading_input(inputs)))
