"""Argument checks. Each error names the argument, what came and what is needed."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx import Proxy

from . import ops, stages
from .ops import Inputs, Op
from .stages import Input, Role

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# The limits in docs/compatibility.md.
MOST_CHANNELS = 2**24  # Also of groups, hidden units, filters and filter taps.
LARGEST_WINDOW = 2**16  # Also the largest stride.
LARGEST_GRID = 2**10
MOST_VECTOR_ELEMENTS = 2**31 - 1  # Of a weight, and of a vector such as (N, C).
MOST_ELEMENTS = 2**40


def is_symbolic(*values: object) -> bool:
    """Whether `torch.fx` or `torch.jit.trace` is recording, so that shapes cannot be read."""
    return any(isinstance(value, Proxy) for value in values) or torch.jit.is_tracing()


def choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def integer(name: str, value: Any, least: int = 1, most: int = MOST_CHANNELS) -> int:
    """The value as a plain int, since widths often come out of NumPy."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an int; got {value!r}")
    value = int(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}; got {value}")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}; got {value}")
    return value


def number(name: str, value: Any, least: float, most: float) -> None:
    if not isinstance(value, (int, float, Real)):
        raise TypeError(f"{name} must be a number; got {type(value).__name__}")
    if value < least or not value <= most:
        raise ValueError(f"{name} must lie in [{least}, {most}]; got {value}")


def tau(value: object) -> None:
    number("tau", value, 1e-30, 1e30)


def dropout(value: object) -> None:
    number("dropout", value, 0, 1)


def grid(value: object) -> int:
    return integer("grid", value, 7, LARGEST_GRID)


def pre_act(value: Any) -> str:
    if value is not None and value not in ops.PRE_ACTIVATIONS:
        choice("pre_act", value, ops.PRE_ACTIVATIONS)
    return value or ""


def post_act(value: Any) -> str:
    if value is not None:
        choice("post_act", value, ("relu",))
    return value or ""


def block_pool(pool: str) -> str:
    """The `pool=` of a fused block."""
    if pool not in ops.POOLS:
        choice("pool", pool, ops.POOLS)
    return pool


def fusion(value: Any) -> tuple[str, Tensor | None]:
    """`fusion=` as a name for `ops.mixed_op`, and λ if it is a tensor."""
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


def pair(name: str, value: Any, least: int) -> tuple[int, int]:
    """A size or a stride of a window."""
    both = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(both) != 2:
        raise ValueError(f"{name} must be an int or a pair of ints; got {value!r}")
    down, across = (integer(name, each, least, LARGEST_WINDOW) for each in both)
    return down, across


def module_input(x: Tensor, channels: int, planar: bool = False) -> None:
    """For modules whose op does not fix the channel count. `planar` asks for (N, C, H, W)."""
    if isinstance(x, Proxy) or torch.jit.is_tracing():
        return
    tensor("x", x)
    shape = x.shape
    if len(shape) < 3 or shape[1] != channels or (planar and (len(shape) != 4 or 0 in shape[2:])):
        raise ValueError(
            f"x must have shape (N, {channels}, {'H, W' if planar else '...'}) for a module with "
            f"{channels} channels; got {tuple(shape)}"
        )


def tensor(name: str, value: object, dtype: torch.dtype | None = None) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor; got {type(value).__name__}")
    if value.dtype not in ((dtype,) if dtype else DTYPES):
        needed = dtype or "float16, bfloat16, float32 or float64"
        raise TypeError(f"{name} must be {needed}; got {value.dtype}")
    if value.layout != torch.strided or value.is_nested:
        kind = "a nested tensor" if value.is_nested else value.layout
        raise TypeError(f"{name} must be an ordinary strided tensor; got {kind}")


def element_count(name: str, shape: Sequence[int], most: int = MOST_VECTOR_ELEMENTS) -> None:
    if math.prod(shape) > most:
        raise ValueError(f"{name} must have at most {most:,} elements; got shape {tuple(shape)}")


def call(op: Op, inputs: Inputs) -> dict[str, int]:
    """Checks the options, and the inputs against `stages`. Returns the sizes that they bind."""
    tau(op.tau)
    dropout(op.dropout)
    choice("act", op.act, ops.ACTIVATIONS)
    choice("gate", op.gate, ops.GATES)
    grid(op.grid)
    described = [
        each
        for each in stages.inputs_of(op)
        if each.name in inputs or not (each.optional or each.role is Role.NOISE)
    ]
    lead_name = described[0].name
    for each in described:
        tensor(each.name, inputs.get(each.name), each.dtype)
        device, needed = inputs[each.name].device, inputs[lead_name].device
        if device != needed:
            raise ValueError(
                f"{each.name} must be on the device of {lead_name}, {needed}; got {device}"
            )
    lead = inputs[lead_name]
    if lead_name == "x":
        sizes = _feature_map_sizes(op, lead)
    elif lead.dim() == 2 and lead.shape[1] > 0:
        sizes = {"N": lead.shape[0], "C": lead.shape[1]}
    else:
        raise ValueError(f"z must have shape (N, C) with C at least 1; got {tuple(lead.shape)}")
    for each in described[1:]:
        shape = tuple(inputs[each.name].shape)
        if each.role is not Role.FEATURE_MAP:
            _match_shape(each, shape, sizes)
        elif shape != tuple(lead.shape):
            raise ValueError(
                f"{each.name} must have the shape of x, {tuple(lead.shape)}; got {shape}"
            )
    return sizes


def kernel_limits(op: Op, inputs: Inputs, sizes: dict[str, int]) -> None:
    """Apart from `call`, since a test of a symbolic size would narrow an exported model's range."""
    for name in ("C", "R", "F", "k", "out"):
        if sizes.get(name, 0) > MOST_CHANNELS:
            raise ValueError(
                f"the size {name} must be at most {MOST_CHANNELS:,}; got {sizes[name]}"
            )
    widest = max(sizes["C"], sizes.get("R", 0), sizes.get("G", 0) * sizes.get("out", 0))
    element_count("a vector with one row for each sample", (sizes["N"], widest))
    for each in stages.inputs_of(op):
        if each.name in inputs:
            most = MOST_ELEMENTS if each.role is Role.FEATURE_MAP else MOST_VECTOR_ELEMENTS
            element_count(each.name, inputs[each.name].shape, most)


def _feature_map_sizes(op: Op, x: Tensor) -> dict[str, int]:
    if op.pool in ("ghp", "dct", "window") and x.dim() != 4:
        kind = {"ghp": "hierarchical", "dct": "DCT", "window": "smooth-max"}[op.pool]
        raise ValueError(
            f"x must have shape (N, C, H, W), since {kind} pooling is 2-D; got {tuple(x.shape)}"
        )
    if not (3 if op.pool or op.scale else 2) <= x.dim() <= 5:
        raise ValueError(
            f"x must have shape (N, C, L), (N, C, H, W) or (N, C, D, H, W); got {tuple(x.shape)}"
        )
    if any(size == 0 for size in x.shape[1:]):
        raise ValueError(f"x must have at least one channel and position; got {tuple(x.shape)}")
    sizes = {"N": x.shape[0], "C": x.shape[1]}
    if op.pool in ("ghp", "window"):
        window = op.window or ops.GHP_WINDOW
        for axis, name in enumerate("PQ"):
            size, stride, padding = window[axis::2]
            if size > 1 + 2 * padding and x.shape[2 + axis] + 2 * padding < size:
                raise ValueError(
                    f"kernel_size must fit in x of shape {tuple(x.shape)} with padding "
                    f"{window[4:]}; got {window[:2]}"
                )
            sizes[name] = (x.shape[2 + axis] + 2 * padding - size) // stride + 1
    return sizes


def _match_shape(described: Input, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    """Adds to `sizes` those that this input is the first to have."""
    dimensions = stages.dimensions(described.shape)
    ones = (1,) * (len(shape) - len(dimensions) if described.extra_ones else 0)
    before, after = (ones, ()) if described.extra_ones == "before" else ((), ones)

    def refuse(detail: str) -> NoReturn:
        form = f"({described.shape}{',' if len(dimensions) == 1 else ''})"
        needed = f"shape {form}{detail}" if dimensions else "one element"
        raise ValueError(f"{described.name} must have {needed}; got {shape}")

    if len(shape) != len(ones) + len(dimensions):
        refuse("")
    for index, dimension in enumerate(dimensions):
        if dimension.isalpha() and dimension not in sizes:
            sizes[dimension] = shape[len(before) + index]
            if sizes[dimension] == 0:
                refuse(", not empty")
            if dimension == "G" and sizes["C"] % sizes["G"]:
                refuse(f" with G groups that divide the input's {sizes['C']} channels")
    needed = stages.shape_of(described.shape, sizes)
    if shape != before + needed + after:
        refuse(f", here {needed} for an input with {sizes['C']} channels")
