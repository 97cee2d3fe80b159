"""The two small tables from which kernels form the weights of DCT pooling."""

import functools
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ..call import Call
from ..ops import accumulation_dtype
from .reference.pooling import dct_profiles


def dct_tables(call: Call) -> tuple[Tensor, ...]:
    """(16, H) and (16, W), or nothing for any other pool.

    Channel c weighs the element (i, j) by `rows[b, i] · columns[b, j]`, where b = ⌊16c/C⌋.
    """
    if call.op.pool != "dct":
        return ()
    settings = call.op.grid, accumulation_dtype(call.dtype), call.device
    return tuple(_table(axis, length, *settings) for axis, length in enumerate(call.plane))


@functools.cache  # For good: a captured CUDA graph may hold a table's address.
def _table(axis: int, length: int, grid: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made on another thread, so that it is not taken from the memory pool of a graph's warm-up."""

    def make() -> Tensor:
        like = torch.empty(0, dtype=torch.float64, device="cpu")
        return dct_profiles(like, axis, length, grid).to(dtype).contiguous().to(device)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()
