"""A launch's arguments, as the kernel receives them."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

_FLOAT_FORMATS = {"fp32": ("f", "I"), "fp64": ("d", "Q")}
_SCRATCH_POINTERS = (0, 0)  # Triton adds them to every kernel.


def parameter_bits(types: Iterable[Any], arguments: Iterable[Any]) -> list[int]:
    """`types` is the signature that the kernel was compiled with."""
    return [*_flatten(types, arguments), *_SCRATCH_POINTERS]


def _flatten(types: Iterable[Any], arguments: Iterable[Any]) -> Iterator[int]:
    for kind, value in zip(types, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _flatten(kind, value)
        elif kind in _FLOAT_FORMATS:
            number, word = _FLOAT_FORMATS[kind]
            yield struct.unpack(word, struct.pack(number, value))[0]
        elif kind != "constexpr":
            yield (value.data_ptr() if isinstance(value, Tensor) else int(value or 0)) % 2**64
