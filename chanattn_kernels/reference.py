"""The ops of `functional`, always computed by plain PyTorch.

Each computes in fp32 (fp64 for fp64), rounds once at the end, and draws the same random numbers as
the fused op. The formulas are in `backends/reference/`.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec

from torch import Tensor

from . import functional
from .backends.selection import use_backend

Arguments = ParamSpec("Arguments")
__all__ = functional.__all__


def _on_reference(op: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    @functools.wraps(op)
    def plain(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        with use_backend("reference"):
            return op(*args, **kwargs)

    plain.__module__ = __name__  # Pickles find a function by its module and name.
    return plain


channel_attention = _on_reference(functional.channel_attention)
channel_scale = _on_reference(functional.channel_scale)
clocal = _on_reference(functional.clocal)
eca = _on_reference(functional.eca)
fca = _on_reference(functional.fca)
global_hierarchical_pool = _on_reference(functional.global_hierarchical_pool)
global_pool = _on_reference(functional.global_pool)
grouped_linear = _on_reference(functional.grouped_linear)
gsaca = _on_reference(functional.gsaca)
gsamlp = _on_reference(functional.gsamlp)
meca = _on_reference(functional.meca)
mixed_encoding = _on_reference(functional.mixed_encoding)
mixed_encoding_scale = _on_reference(functional.mixed_encoding_scale)
norm_act = _on_reference(functional.norm_act)
smooth_max_pool2d = _on_reference(functional.smooth_max_pool2d)
squeeze_excite = _on_reference(functional.squeeze_excite)
