"""Quick forms of `pooling.window_pool`, for a τ so small that a window's value is its maximum."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import torch_private
from ...ops import takes_hard_max

Span = tuple[int, int, int]  # A window's size, stride and padding along one axis.

_LARGE_WINDOW = 256  # Past this many taps, the maximum is taken down and then across.
# Before 2.14, torch.export ties a free H or W to its remainder by the stride of `max_pool2d`.
_STRIDE_FIXES_SIZES = torch.__version__ < "2.14"


def pool(x: Tensor, down: Span, across: Span, tau: float, training: bool) -> Tensor | None:
    """The windows' maxima, or None where only the definition gives what the call needs."""
    if not isinstance(x, Tensor) or not takes_hard_max(tau, x.dtype, down[0] * across[0]):
        return None  # A torch.fx proxy has no dtype.
    if torch.jit.is_tracing() or torch_private.is_exporting():
        return None if training and not is_onnx_export() else _recorded_max_pool(x, down, across)
    if torch_private.is_transformed():
        return None
    if not (x.requires_grad and torch.is_grad_enabled()):
        return _max_pool(x, down, across)
    if down[0] == down[1] and across[0] == across[1] and not torch.compiler.is_compiling():
        return _TileMax.apply(x, down, across, tau)
    return None


def is_onnx_export() -> bool:
    """Whether the graph that is being recorded is for ONNX, which holds no gradients."""
    is_recording = torch.jit.is_tracing() or torch_private.is_exporting()
    return is_recording and torch.onnx.is_in_onnx_export()


def _max_pool(x: Tensor, down: Span, across: Span) -> Tensor:
    if down[0] * across[0] > _LARGE_WINDOW:
        x, down = F.max_pool2d(x, (down[0], 1), (down[1], 1), (down[2], 0)), (1, 1, 0)
    size, stride, padding = zip(down, across, strict=True)
    return F.max_pool2d(x, size, stride, padding)


def _recorded_max_pool(x: Tensor, down: Span, across: Span) -> Tensor:
    if _STRIDE_FIXES_SIZES and not torch.jit.is_tracing():
        from torch.fx.experimental.symbolic_shapes import has_static_value  # It imports SymPy.

        if not (has_static_value(x.shape[2]) and has_static_value(x.shape[3])):
            x = _max_pool(x, (down[0], 1, down[2]), (across[0], 1, across[2]))
            return x[:, :, :: down[1], :: across[1]]
    return _max_pool(x, down, across)


class _TileMax(torch.autograd.Function):
    """Max pooling over windows that tile the plane. Its gradient is Eq. 4, with constant shares.

    The backward works in place, since fresh feature maps cost more than the arithmetic.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Span, across: Span, tau: float) -> Tensor:
        peaks = _max_pool(x, down, across)
        ctx.save_for_backward(x, peaks)
        ctx.options = down, across, tau
        return peaks.clone()  # The caller may change it in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        x, peaks = (saved.detach() for saved in ctx.saved_tensors)
        (rows, _, top), (columns, _, left), tau = ctx.options
        bottom = peaks.shape[2] * rows - top - x.shape[2]
        right = peaks.shape[3] * columns - left - x.shape[3]
        margins = (left, right, top, bottom)  # Negative where the last rows lie in no window.
        terms = F.pad(x, margins, value=-math.inf)
        tiles = terms.view(*peaks.shape[:3], rows, peaks.shape[3], columns)

        def spread(values: Tensor) -> Tensor:
            """One value for each tile. Written out along rows, where memory runs that way."""
            values = values.unsqueeze(3).unsqueeze(5)
            return torch.cat([values] * columns, 5) if terms.is_contiguous() else values

        tiles.sub_(spread(peaks)).nan_to_num_(0.0)  # Infinities tie.
        # On a CPU, exp is many times slower than exp2 where it underflows.
        terms.mul_(math.log2(math.e) / tau).exp2_().mul_(F.pad(x.new_ones(x.shape[2:]), margins))
        totals = F.avg_pool2d(terms, (rows, columns), divisor_override=1)
        dx = tiles * spread(grad / totals.masked_fill_(peaks.isnan(), math.nan))
        return F.pad(dx.reshape(terms.shape), [-margin for margin in margins]), None, None, None
