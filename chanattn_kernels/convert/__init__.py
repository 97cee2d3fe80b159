"""Brings the kernels to models that other libraries built."""

from .acceleration import accelerate, restore
from .registry import register_block
from .replace import replace_attention
from .report import Entry, Report

__all__ = ["Entry", "Report", "accelerate", "register_block", "replace_attention", "restore"]
