"""Runs compiled Triton kernels on CPU tensors, as an NVIDIA GPU would. See docs/simulator.md."""

from .errors import KernelFault, Unsupported
from .gpus import GPUS, TARGETS
from .machine import flush_l2
from .modes import compile_only, simulate, skip_launches
from .records import Record, table

__all__ = [
    "GPUS",
    "TARGETS",
    "KernelFault",
    "Record",
    "Unsupported",
    "compile_only",
    "flush_l2",
    "simulate",
    "skip_launches",
    "table",
]
