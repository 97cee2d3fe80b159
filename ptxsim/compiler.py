"""Triton's NVIDIA compiler, less the work that running PTX does not need."""

import contextlib
import dataclasses
from typing import Any
from unittest import mock

from triton.backends import backends
from triton.backends.nvidia.compiler import CUDABackend


class _PtxBackend(CUDABackend):
    def hash(self) -> str:
        """Part of each key in Triton's cache, so a real GPU never finds what this one stored."""
        return f"{super().hash()}-ptx-only"

    def make_cubin(self, ptx: str, *_: Any) -> bytes:
        return ptx.encode()


def stopping_at_ptx() -> contextlib.AbstractContextManager[Any]:
    """Within it, the image of a kernel for an NVIDIA GPU is its PTX."""
    nvidia = dataclasses.replace(backends["nvidia"], compiler=_PtxBackend)
    return mock.patch.dict(backends, nvidia=nvidia)


def assemble(ptx: str, metadata: Any) -> bytes:
    """The cubin that Triton would have made."""
    backend = CUDABackend(metadata.target)
    chosen = {name: getattr(metadata, name) for name in ("enable_fp_fusion", "ptx_options")}
    return backend.make_cubin(ptx, {}, backend.parse_options(chosen), metadata.target.arch)
