"""What a program calls in place of a site's steps. Where these decline, the steps run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from .. import checks, dispatch, layout, torch_private
from ..neighbours import Neighbours, run_block, run_fused
from ..norms import BatchNormCall
from ..ops import NORM_ACT, Op, accumulation_dtype
from .matching import Block, Site, shapes
from .matching.shapes import Layout

# Fused passes around a block's layers are two ops. Smaller inputs do not repay their host time.
FEWEST_ELEMENTS_TO_SPLIT = 2**19
# PyTorch's norm and activation take 50 µs less on the host than our op, which the passes that it
# saves have to repay. It saves fewest with no backward, and a GPU's passes are the quickest.
FEWEST_ELEMENTS_FOR_A_NORM = {"training": 2**17, "inference": 2**19, "GPU": 2**22}

_HALF_DTYPES = (torch.float16, torch.bfloat16)
_MOST_SHAPES = 256
_WEIGHT_NAMES = {"se": ("w1", "b1", "w2", "b2"), "eca": ("weight",)}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_WIDENED_BY_AUTOCAST = ("sum", "avg_pool3d", "adaptive_avg_pool3d")


class _Checked:
    """Remembers for which shapes a block's steps are what they were taken for."""

    def __init__(self, block: Block | None) -> None:
        self.block: Any = block
        steps = shapes.steps_of(block.pools, block.excitation) if block else []
        self.operands = shapes.operands_of(block.x, steps) if block else []
        self._layouts: dict[Any, Layout | None] = {}

    def layout_for(self, x: Tensor, operands: Sequence[Any]) -> Layout | None:
        key = (
            x.shape,
            *[each.shape if isinstance(each, Tensor) else repr(each) for each in operands],
        )
        found: Any = self._layouts.get(key, False)
        if found is False:
            if len(self._layouts) >= _MOST_SHAPES:
                self._layouts.clear()
            block = self.block
            given = dict(zip([block.x, *self.operands], [x, *operands], strict=True))
            with torch_private.without_modes():
                found = shapes.prove(
                    block.x, block.pools, block.excitation, given, block.layout.channel_axis
                )
            self._layouts[key] = found
        return found


class Whole(_Checked):
    """One op for the whole site."""

    def __init__(self, site: Site) -> None:
        super().__init__(site.block)
        self.pre_act = site.pre_act.name if site.pre_act else None
        self.post_act = site.tail.post_act if site.tail else None
        self.op, self.names = NORM_ACT, _WEIGHT_NAMES["se"]
        if site.block and (excitation := site.block.excitation):
            op = Op(site.block.pools[0].kind, excitation.op, True, gate=excitation.gate)
            self.op = op._replace(act=excitation.act or op.act)
            self.names = _WEIGHT_NAMES[excitation.op]

    def bind(
        self, x: Any, norm: tuple[Any, ...], weights: tuple[Any, ...], operands: tuple[Any, ...]
    ) -> Callable[..., Tensor] | None:
        """The op, which then takes the tail's keywords. Our own block stands for its weights."""
        if not _is_ordinary_map(x):
            return None
        use = "GPU" if x.is_cuda else "training" if x.requires_grad else "inference"
        if not weights and x.numel() < FEWEST_ELEMENTS_FOR_A_NORM[use]:
            return None
        before: dict[str, Any] = {"pre_act": self.pre_act} if self.pre_act else {}
        if norm:
            if not (_has_a_usual_layout(x) and _suit_a_norm(x, norm[:4])):
                return None
            before["norm"] = BatchNormCall(*norm)
        if not weights:
            return functools.partial(run_fused, NORM_ACT, {"x": x}, **before)
        if not self.block:
            return functools.partial(weights[0], x, **before)
        found = self.layout_for(x, operands)
        if not (found and _suit_a_layer(x, weights)):
            return None
        inputs = dict(zip(self.names, weights, strict=False))
        inputs["x"] = _channels_first(x, found)
        if not layout.is_dense(inputs["x"]):
            return None  # A copy would cost what fusing saves, and change the result's strides.
        return functools.partial(self._run, found, inputs, **before)

    def _run(self, found: Layout, inputs: dict[str, Any], **neighbours: Any) -> Tensor:
        if neighbours.get("shortcut") is not None:
            neighbours["shortcut"] = _channels_first(neighbours["shortcut"], found)
        return _in_stock_order(run_block(self.op, cast(Neighbours, neighbours), inputs), found)

    def tail(self, x: Tensor, **parts: Any) -> dict[str, Any] | None:
        """The op's keywords, unless PyTorch would broadcast, promote or choose another layout."""
        for name in parts.keys() & ("mask", "shortcut"):
            tensor = parts[name]
            if not (torch_private.is_real(tensor) and tensor.dtype is x.dtype):
                return None
            if tensor.device != x.device or tensor.layout is not torch.strided:
                return None
        shortcut, mask, divisor = parts.get("shortcut"), parts.get("mask"), parts.get("divisor")
        if shortcut is not None and (shortcut.shape != x.shape or shortcut.stride() != x.stride()):
            return None
        if mask is not None:
            if mask.shape != (len(x), *[1] * (x.dim() - 1)) or mask.requires_grad:
                return None
            if divisor is not None:
                mask = mask.to(accumulation_dtype(x.dtype)) / divisor
        return {"shortcut": shortcut, "branch_scale": mask, "post_act": self.post_act}


class Squeezed(NamedTuple):
    pooled: list[Tensor]  # In the dtype and the shapes that the block's own steps would give.
    layout: Layout
    link: list[Tensor]


class Split(_Checked):
    """A fused squeeze and a fused scale, with the block's own steps between them."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.kinds = [pool.kind for pool in block.pools]
        self.op = Op("_".join(sorted(self.kinds)), keeps_precision=True)
        names = {node.name for pool in block.pools for node in pool.nodes}
        self.is_widened_by_autocast = not names.isdisjoint(_WIDENED_BY_AUTOCAST)

    def squeeze(self, x: Any, operands: tuple[Any, ...]) -> Squeezed | None:
        if not _is_ordinary_map(x) or x.numel() < FEWEST_ELEMENTS_TO_SPLIT:
            return None
        # A mean and a product take PyTorch no more passes than us; the saving is in their backward.
        if not ("max" in self.kinds or (x.requires_grad and torch.is_grad_enabled())):
            return None
        if self.is_widened_by_autocast and x.dtype in _HALF_DTYPES and _autocast_dtype(x):
            return None
        found = self.layout_for(x, operands)
        if not (found and layout.is_dense(x := _channels_first(x, found))):
            return None
        z, link = dispatch.run_squeeze(self.op, x)
        parts = [z] if z.dim() == 2 else [z[:, int(kind == "max")] for kind in self.kinds]
        # Copies, since a layer may work in place.
        pooled = [
            part.to(x.dtype, copy=True).reshape(shape)
            for part, shape in zip(parts, found.pooled, strict=True)
        ]
        return Squeezed(pooled, found, link)

    def scale(self, squeezed: Squeezed, x: Tensor, gate: Any, expanded: Any) -> Tensor | None:
        """`expanded` is the product's operand: the gate, or an expansion of it."""
        shape = [1] * x.dim()
        axis = squeezed.layout.channel_axis
        shape[0], shape[axis] = len(x), x.shape[axis]
        if not (
            torch_private.is_real(gate)
            and list(gate.shape) == shape
            and (expanded is gate or expanded.shape == x.shape)
            and gate.dtype in checks.DTYPES
            and gate.device == x.device
            and (gate.dtype == x.dtype or gate.element_size() < x.element_size())
        ):
            return None
        x = _channels_first(x, squeezed.layout)
        y = dispatch.run_scale(x, gate.reshape(x.shape[:2]), squeezed.link)
        return _in_stock_order(y, squeezed.layout)


def _channels_first(x: Tensor, found: Layout) -> Tensor:
    return x if found.channel_axis == 1 else x.movedim(-1, 1)


def _in_stock_order(y: Tensor, found: Layout) -> Tensor:
    return y if found.channel_axis == 1 else y.movedim(1, -1)


def _is_ordinary_map(x: Any) -> bool:
    return (
        torch_private.is_real(x)
        and x.dtype in checks.DTYPES
        and (x.is_cpu or x.is_cuda)
        and x.layout is torch.strided
        and not x.is_nested
        and x.numel() > 0
        and 3 <= x.dim() <= 5
    )


def _has_a_usual_layout(x: Tensor) -> bool:
    """Those that PyTorch's BatchNorm keeps."""
    memory_format = _CHANNELS_LAST.get(x.dim(), torch.contiguous_format)
    return x.is_contiguous() or x.is_contiguous(memory_format=memory_format)


def _autocast_dtype(x: Tensor) -> torch.dtype | None:
    device = "cpu" if x.is_cpu else "cuda"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _suit_a_norm(x: Tensor, tensors: Sequence[Any]) -> bool:
    """What PyTorch would refuse is left to it, and a subclass sees its operator."""
    shape = x.shape[1:2]
    for tensor in tensors:
        if tensor is not None and not (
            torch_private.is_real(tensor)
            and (tensor.dtype is x.dtype or tensor.dtype is accumulation_dtype(x.dtype))
            and tensor.shape == shape
        ):
            return False
    return True


def _suit_a_layer(x: Tensor, weights: Sequence[Any]) -> bool:
    autocast = None if x.dtype is torch.float64 else _autocast_dtype(x)
    if autocast and x.dtype in _HALF_DTYPES and autocast is not x.dtype:
        return False  # An fp16 input times a bf16 gate, or the other way round, is fp32.
    for weight in weights:
        if weight is not None and not (
            torch_private.is_real(weight)
            and (weight.dtype is x.dtype or (autocast and weight.dtype in checks.DTYPES[:3]))
        ):
            return False
    return True
