"""Finds the storage behind an address, since a launch may be given addresses and no tensors."""

import contextlib
import weakref
from typing import Any
from unittest import mock

import torch
from torch import Tensor

# The live storages whose address was asked for, by identity. The latest comes last.
_known: dict[int, tuple[range, weakref.ref[torch.UntypedStorage]]] = {}


def extent_of(storage: torch.UntypedStorage) -> range:
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def data_ptr(tensor: Tensor) -> int:
    """`Tensor.data_ptr`, which also notes the storage. It keeps nothing alive."""
    address = torch._C.TensorBase.data_ptr(tensor)
    with torch._C.DisableTorchFunction():
        if address and tensor.is_cpu:
            storage = tensor.untyped_storage()
            key, forget = id(storage), _known.pop
            forget(key, None)
            _known[key] = extent_of(storage), weakref.ref(storage, lambda _: forget(key, None))
    return address


def noting_addresses() -> contextlib.AbstractContextManager[Any]:
    return mock.patch.object(Tensor, "data_ptr", data_ptr)


def holding(addresses: list[int]) -> list[range]:
    """The storages that these addresses lie in."""
    latest_first = list(_known.values())[::-1]  # A copy, since other threads may add to them.
    found = {
        next((extent for extent, _ in latest_first if address in extent), None)
        for address in addresses
        if address
    }
    return [extent for extent in found if extent]
