"""Activations and gates, with their derivatives. Corners and NaN are as in the reference."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

CLIPPED = ("relu", "relu6", "hardswish", "hardsigmoid")  # Where these are flat, they stop even NaN.


@triton.jit
def sigmoid_pair(logit: tl.tensor, IS_EXACT: tl.constexpr = False) -> tuple:
    """σ and 1 − σ, each to full relative precision. Their product is the derivative.

    The quick form rounds the logit once more, which only shows if it was not rounded before.
    """
    if IS_EXACT:
        tail = libdevice.exp(-tl.abs(logit))
    else:
        tail = tl.exp2(tl.abs(logit) * -1.4426950408889634)
    larger = 1.0 / (1.0 + tail)
    smaller = tail * larger
    return tl.where(logit < 0.0, smaller, larger), tl.where(logit < 0.0, larger, smaller)


@triton.jit
def activate(logit: tl.tensor, KIND: tl.constexpr, IS_EXACT: tl.constexpr = False) -> tuple:
    """The value and the derivative. The compiler drops whichever is not used."""
    one = tl.full(logit.shape, 1.0, logit.dtype)
    if KIND == "sigmoid":
        value, rest = sigmoid_pair(logit)
        derivative = value * rest
    elif KIND == "relu":
        value = tl.where(logit <= 0.0, 0.0, logit)
        derivative = tl.where(logit <= 0.0, 0.0, one)
    elif KIND == "relu6":
        value = tl.where(logit <= 0.0, 0.0, tl.where(logit >= 6.0, 6.0, logit))
        derivative = tl.where((logit <= 0.0) | (logit >= 6.0), 0.0, one)
    elif KIND == "leaky_relu":
        derivative = tl.where(logit > 0.0, one, one * 0.01)
        value = logit * derivative
    elif KIND == "silu":
        share, rest = sigmoid_pair(logit, IS_EXACT)
        value = logit * share
        derivative = share * (1.0 + logit * rest)
    elif KIND == "gelu":
        share = 0.5 + 0.5 * tl.erf(logit * 0.7071067811865476)
        value = logit * share
        derivative = share + logit * tl.exp(-0.5 * logit * logit) * 0.3989422804014327
    elif KIND == "hardsigmoid":
        value = _hardsigmoid(logit)
        derivative = tl.where((logit > -3.0) & (logit < 3.0), one / 6.0, 0.0)
    else:
        tl.static_assert(KIND == "hardswish")
        value = logit * _hardsigmoid(logit)
        derivative = tl.where(logit <= -3.0, 0.0, tl.where(logit < 3.0, logit / 3.0 + 0.5, one))
    return value, derivative


@triton.jit
def chain(gradient: tl.tensor, derivative: tl.tensor, IS_CLIPPED: tl.constexpr) -> tl.tensor:
    """The chain rule through an activation."""
    product = gradient * derivative
    return tl.where(derivative == 0.0, 0.0, product) if IS_CLIPPED else product


@triton.jit
def _hardsigmoid(logit: tl.tensor) -> tl.tensor:
    return tl.where(logit <= -3.0, 0.0, tl.where(logit >= 3.0, 1.0, (logit + 3.0) / 6.0))
