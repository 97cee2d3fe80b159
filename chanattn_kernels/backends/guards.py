"""Kernels take raw addresses, so every tensor passes a guard on its way to one.

What the forward saw says nothing about the backward's tensors: saved-tensor hooks, offloading and
`module.half()` can all put others in their place.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import layout, torch_private
from ..call import Spec
from ..layout import Strides

_MOST_MATCHERS = 8  # They also tell apart autocast, inference mode and `requires_grad`.


class Guard:
    """Lets a tensor through if it is as `spec` says, copies it if only its layout differs.

    `dtype` is the one that the tensor comes in, where the kernels need it converted.
    """

    __slots__ = ("device", "dtype", "last_offset", "name", "spec")

    def __init__(
        self, name: str, spec: Spec, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        self.name, self.spec, self.device, self.dtype = name, spec, device, dtype or spec.dtype
        self.last_offset = _last_offset(spec.shape, spec.strides)

    def __call__(self, tensor: Tensor) -> Tensor:
        shape, strides, dtype = self.spec
        if (
            tensor.dtype is dtype is self.dtype
            and tensor.shape == shape
            and tensor.device == self.device
            and torch_private.holds_its_values(tensor)
            and tensor.stride() == strides
            and _has_storage(tensor, self.last_offset)
        ):
            return tensor
        self._check(tensor)
        copy = torch.empty_strided(shape, strides, dtype=dtype, device=self.device)
        copy.copy_(tensor.to_dense() if tensor.layout != torch.strided else tensor.detach())
        return copy

    def _check(self, tensor: Tensor) -> None:
        found = tuple(tensor.shape), tensor.dtype, tensor.device
        needed = self.spec.shape, self.dtype, self.device
        if found != needed:
            raise RuntimeError(
                f"{self.name} must keep the shape, dtype and device that it had in the forward, "
                f"{needed}; got {found}. Was the model converted, or does a saved-tensors hook "
                "change it?"
            )
        has_memory = torch_private.holds_its_values(tensor) or tensor.is_neg()
        if has_memory and not _has_storage(tensor, _last_offset(tensor.shape, tensor.stride())):
            raise ValueError(
                f"{self.name} must have memory for all its elements; got a tensor whose storage "
                "was freed or shrunk"
            )


class StridedGuard(Guard):
    """For the gradient of a feature map, which kernels read in place in almost any layout."""

    __slots__ = ("strides",)

    def __init__(self, name: str, spec: Spec, device: torch.device) -> None:
        super().__init__(name, spec, device)
        self.strides = layout.flat_strides(spec.shape, spec.strides)

    def with_strides(self, tensor: Tensor) -> tuple[Tensor, Strides | None]:
        if torch_private.holds_its_values(tensor) and tensor.stride() != self.spec.strides:
            self._check(tensor)
            if strides := layout.flat_strides(tensor.shape, tensor.stride()):
                return tensor, strides
        return self(tensor), self.strides


class Memo:
    """Remembers lists of tensors that their guards let through, since that test is far quicker."""

    __slots__ = ("extents", "matchers")

    def __init__(self, guards: Sequence[Guard]) -> None:
        self.extents = [(guard.last_offset + 1, guard.dtype.itemsize) for guard in guards]
        self.matchers: list[Callable[..., bool]] = []

    def knows(self, tensors: Sequence[Any]) -> bool:
        for matches in self.matchers:
            if matches(*tensors):
                for tensor, (length, itemsize) in zip(tensors, self.extents):  # noqa: B905
                    end = (tensor.storage_offset() + length) * itemsize
                    if end > tensor.untyped_storage().nbytes():
                        return False
                return True
        return False

    def note(self, given: Sequence[Tensor], readable: Sequence[Tensor]) -> None:
        if len(self.matchers) < _MOST_MATCHERS and all(map(operator.is_, given, readable)):
            matches = torch_private.matcher(given)
            if matches(*given):
                self.matchers.append(matches)


def _last_offset(shape: Sequence[int], strides: Sequence[int]) -> int:
    return sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _has_storage(tensor: Tensor, last_offset: int) -> bool:
    end: Any = (tensor.storage_offset() + last_offset + 1) * tensor.itemsize
    return end <= tensor.untyped_storage().nbytes()
