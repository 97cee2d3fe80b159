"""Fused channel attention for PyTorch: Triton kernels on GPUs, C++ kernels on CPUs."""

from . import functional, reference
from .backends.selection import backend_for, use_backend
from .convert import accelerate, register_block, replace_attention, restore
from .modules import (
    CAG,
    ECA,
    FCA,
    GCT,
    GSACA,
    GSAMLP,
    MECA,
    SRM,
    ChannelAttention,
    CLocal,
    GlobalHierarchicalPool2d,
    GSoP,
    HierarchicalPool2d,
    MixedEncoding,
    SqueezeExcite,
)
from .selfcheck.networks import benchmark
from .version import __version__

__all__ = [
    "CAG",
    "ECA",
    "FCA",
    "GCT",
    "GSACA",
    "GSAMLP",
    "MECA",
    "SRM",
    "CLocal",
    "ChannelAttention",
    "GSoP",
    "GlobalHierarchicalPool2d",
    "HierarchicalPool2d",
    "MixedEncoding",
    "SqueezeExcite",
    "__version__",
    "accelerate",
    "backend_for",
    "benchmark",
    "functional",
    "reference",
    "register_block",
    "replace_attention",
    "restore",
    "use_backend",
]
