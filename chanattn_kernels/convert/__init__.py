"""Brings the kernels to models that other libraries built."""

from .registry import register_block
from .replace import replace_attention

__all__ = ["register_block", "replace_attention"]
