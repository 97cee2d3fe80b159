"""Argument checks. Each error names the argument, what came and what is needed."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from . import ops
from .ops import Inputs, Op

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
OPTIONAL_WEIGHTS = ("b1", "b2", "fusion")


def is_symbolic(*values: object) -> bool:
    """Whether `torch.fx` or `torch.jit.trace` is recording, so that shapes cannot be read."""
    return any(isinstance(value, Proxy) for value in values) or torch.jit.is_tracing()


def choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def integer(name: str, value: Any, least: int = 1) -> int:
    """The value as a plain int, since widths often come out of NumPy."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an int; got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}; got {value}")
    return int(value)


def number(name: str, value: Any, least: float, most: float) -> None:
    if not isinstance(value, (int, float, Real)):
        raise TypeError(f"{name} must be a number; got {type(value).__name__}")
    if value < least or not value <= most:
        raise ValueError(f"{name} must lie in [{least}, {most}]; got {value}")


def tau(value: object) -> None:
    number("tau", value, 1e-30, 1e30)


def dropout(value: object) -> None:
    number("dropout", value, 0, 1)


def block_pool(pool: str) -> str:
    """The `pool=` of a fused block."""
    if pool not in ops.POOLS:
        choice("pool", pool, ops.POOLS)
    return pool


def fusion(value: Any) -> tuple[str, Tensor | None]:
    """`fusion=` as the name in an `Op` and the λ among its weights."""
    if isinstance(value, (Tensor, Proxy)):
        return "tensor", value  # type: ignore[return-value]
    if value not in ops.FUSIONS:
        choice("fusion", value, ops.FUSIONS)
    return value, None


def window(kernel_size: object, stride: object, padding: object) -> tuple[int, ...]:
    """Kernel size, stride and padding, each an int or a pair, as six ints."""
    kernel = pair("kernel_size", kernel_size, 1)
    margin = pair("padding", padding, 0)
    if 2 * margin[0] > kernel[0] or 2 * margin[1] > kernel[1]:
        raise ValueError(f"padding must be at most half of kernel_size {kernel}; got {margin}")
    return (*kernel, *(kernel if stride is None else pair("stride", stride, 1)), *margin)


def module_input(x: Tensor, channels: int, planar: bool = False) -> None:
    """For modules whose op does not fix the channel count. `planar` asks for a 2-D map."""
    if isinstance(x, Proxy) or torch.jit.is_tracing():
        return
    tensor("x", x)
    shape = x.shape
    if len(shape) < 3 or shape[1] != channels or (planar and (len(shape) != 4 or 0 in shape[2:])):
        raise ValueError(
            f"x must have shape (N, {channels}, {'H, W' if planar else '...'}) for a module with "
            f"{channels} channels; got {tuple(shape)}"
        )


def call(op: Op, inputs: Inputs) -> None:
    """Everything about one call."""
    _options(op)
    x, z, *weights = inputs
    has_map = bool(op.pool) or op.scale
    z_name = "z" if op.excite else "gate"
    named: dict[str, Any] = {"x": x} if has_map else {}
    if not op.pool:
        named[z_name] = z
    for name, weight in zip(ops.WEIGHT_NAMES[op.excite], weights, strict=True):
        if weight is not None or name not in OPTIONAL_WEIGHTS:
            named[name] = weight

    lead_name = "x" if has_map else "z"
    lead = named[lead_name]
    for name, value in named.items():
        tensor(name, value)
        if value.device != lead.device:
            raise ValueError(
                f"{name} must be on the device of {lead_name}, {lead.device}; got {value.device}"
            )
    if has_map:
        feature_map(op, lead)
    elif lead.dim() != 2 or lead.shape[1] == 0:
        raise ValueError(f"z must have shape (N, C) with C at least 1; got {tuple(lead.shape)}")
    if has_map and not op.pool:
        _shape(z_name, named[z_name], "(N, C) of x", tuple(lead.shape[:2]), trailing_ones=True)
    _weight_shapes(op, named, lead.shape[1])


def tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor; got {type(value).__name__}")
    if value.dtype not in DTYPES:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64; got {value.dtype}")
    if value.layout != torch.strided or value.is_nested:
        kind = "a nested tensor" if value.is_nested else value.layout
        raise TypeError(f"{name} must be an ordinary strided tensor; got {kind}")


def feature_map(op: Op, x: Tensor) -> None:
    if op.pool in ("ghp", "dct", "window") and x.dim() != 4:
        kind = {"ghp": "hierarchical", "dct": "DCT", "window": "smooth-max"}[op.pool]
        raise ValueError(
            f"x must have shape (N, C, H, W), since {kind} pooling is 2-D; got {tuple(x.shape)}"
        )
    if not 3 <= x.dim() <= 5:
        raise ValueError(
            f"x must have shape (N, C, L), (N, C, H, W) or (N, C, D, H, W); got {tuple(x.shape)}"
        )
    if any(size == 0 for size in x.shape[1:]):
        raise ValueError(f"x must have at least one channel and position; got {tuple(x.shape)}")
    if op.pool == "window" and any(size < 1 for size in ops.pooled_size(x, op.window)):
        raise ValueError(
            f"kernel_size must fit in x of shape {tuple(x.shape)} with padding {op.window[4:]}; "
            f"got {op.window[:2]}"
        )


def _options(op: Op) -> None:
    tau(op.tau)
    dropout(op.dropout)
    choice("act", op.act, ops.ACTIVATIONS)
    choice("gate", op.gate, ops.GATES)
    integer("grid", op.grid, 7)


def pair(name: str, value: Any, least: int) -> tuple[int, int]:
    both = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(both) != 2:
        raise ValueError(f"{name} must be an int or a pair of ints; got {value!r}")
    return integer(name, both[0], least), integer(name, both[1], least)


def _shape(
    name: str, value: Tensor, form: str, needed: tuple[int, ...], trailing_ones: bool = False
) -> None:
    shape = tuple(value.shape)
    if shape != needed + (1,) * (len(shape) - len(needed) if trailing_ones else 0):
        raise ValueError(f"{name} must have shape {form}, here {needed}; got {shape}")


def _size(name: str, value: Tensor, form: str, dim: int) -> int:
    """A size that the weight itself decides, such as the hidden width."""
    if value.dim() <= dim or value.shape[dim] == 0:
        raise ValueError(f"{name} must have shape {form}, not empty; got {tuple(value.shape)}")
    return value.shape[dim]


def _group_count(name: str, value: Tensor, form: str, channels: int) -> int:
    groups = _size(name, value, form, 0)
    if channels % groups:
        raise ValueError(
            f"{name} must have shape {form} with G groups that divide the input's {channels} "
            f"channels; got {tuple(value.shape)}"
        )
    return groups


def _weight_shapes(op: Op, named: dict[str, Tensor], channels: int) -> None:
    def expect(name: str, form: str, *needed: int) -> None:
        if name in named:
            form = f"{form} for an input with {channels} channels" if "C" in form else form
            _shape(name, named[name], form, needed, op.excite == "se" and len(needed) == 2)

    if op.excite == "grouped":
        weight, form = named["weight"], "(G, out, C/G)"
        groups = _group_count("weight", weight, form, channels)
        expect("weight", form, groups, _size("weight", weight, form, 1), channels // groups)
    if op.excite in ("gsamlp", "mixed"):
        groups = _group_count("theta", named["theta"], "(G, C/G, C/G)", channels)
        for name in ("theta", "omega", "w"):
            expect(name, "(G, C/G, C/G)", groups, channels // groups, channels // groups)
    if op.excite in ("mixed", "se"):
        hidden = _size("w1", named["w1"], "(R, C)", 0)
        for name in ("w1", "w2") if op.excite == "mixed" else ("w1",):
            expect(name, "(R, C)", hidden, channels)
        expect("w3" if op.excite == "mixed" else "w2", "(C, R)", channels, hidden)
        expect("b1", "(R,)", hidden)
        expect("b2", "(C,)", channels)
    if "fusion" in named and named["fusion"].numel() != 1:
        raise ValueError(f"fusion must have one element; got shape {tuple(named['fusion'].shape)}")
    if op.excite == "eca":
        shape = tuple(named["weight"].shape)
        if not shape or shape[-1] == 0 or shape[:-1] not in ((), (1, 1)):
            raise ValueError(f"weight must have shape (k,) or (1, 1, k), k ≥ 1; got {shape}")
    if op.excite == "clocal":
        filters = _size("mix", named["mix"], "(F, 2)", 0)
        expect("mix", "(F, 2)", filters, 2)
        expect("mix_bias", "(F,)", filters)
        expect("taps", "(F, k)", filters, _size("taps", named["taps"], "(F, k)", 1))
        expect("bias", "(1,)", 1)
