"""The build of csrc that suits this CPU."""

import importlib

import torch

# PyTorch has asked the CPU already, and lets ATEN_CPU_CAPABILITY lower the answer.
_BUILDS = {"AVX512": "_avx512", "AVX2": "_avx2"}
BUILD = _BUILDS.get(torch.backends.cpu.get_cpu_capability(), "_baseline")

try:
    kernels = importlib.import_module(f".{BUILD}", __package__)
except ModuleNotFoundError as error:
    raise ImportError(
        "its extension is not built; install the package where there is GCC or Clang"
    ) from error
