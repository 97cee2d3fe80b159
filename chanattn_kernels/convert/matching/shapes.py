"""Proves, for one shape of x, that a block's steps are a global pool and a gate for each channel.

The steps run on meta tensors. A view whose result is contiguous has kept its elements in order, so
it does not matter how a forward spells its reshaping.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..graph import QUERIES, Graph, Node, substitute

VIEWS = (
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("transpose", "permute", "movedim", "getitem", "contiguous", "pad"),
)
EXPANSIONS = ("expand", "expand_as")
LAYERS = ("linear", "conv1d", "conv2d", "conv3d")

_POOL_KINDS = {"mean": "avg", "sum": "sum", "amax": "max"}
_ANY_CHANNELS = 16
_LIKELY_SIZES: tuple[tuple[int, ...], ...] = ((5, 7), (5,), (3, 5, 7))


class Pool(NamedTuple):
    # "first max" gives a tie's whole gradient to one element, which no kernel of ours does.
    kind: str  # "avg", "max" or "first max".
    nodes: list[Node]


class Excitation(NamedTuple):
    op: str  # "se" or "eca".
    nodes: list[Node]
    layers: list[Node]
    act: str
    gate: str


class Layout(NamedTuple):
    rank: int
    channel_axis: int  # 1 or -1.
    pooled: list[torch.Size]  # The shape of each pool's result.


class _Mismatch(Exception):
    pass


def pool_kind(node: Node) -> str:
    if "dtype" in node.kwargs:
        return ""
    if node.name.startswith(("adaptive_avg_pool", "avg_pool")):
        return "avg"
    return "first max" if node.name[:-2] == "adaptive_max_pool" else _POOL_KINDS.get(node.name, "")


def steps_of(pools: Iterable[Pool], excitation: Excitation | None) -> list[Node]:
    """The nodes of a block, with the arithmetic on sizes that they read from each other."""
    nodes = [node for pool in pools for node in pool.nodes]
    if excitation:
        nodes += excitation.nodes
        for node in nodes:  # It grows.
            is_size = (user.name in QUERIES or user.name == "python" for user in node.users)
            nodes += [
                u for u, keep in zip(node.users, is_size, strict=True) if keep and u not in nodes
            ]
    return sorted(nodes, key=lambda node: node.index)


def operands_of(x: Node, steps: list[Node]) -> list[Node]:
    """The weights and sizes that the steps take from elsewhere."""
    inputs = dict.fromkeys(source for step in steps for source in step.inputs)
    return [source for source in inputs if source is not x and source not in steps]


def prove(
    x: Node, pools: list[Pool], excitation: Excitation | None, given: Mapping[Node, Any], axis: int
) -> Layout | None:
    """`given` has a value for x and for each of `operands_of`. Only tensors' shapes are read."""
    values = {node: _meta(v.shape) if isinstance(v, Tensor) else v for node, v in given.items()}
    try:
        return _Proof(x, axis, values).run(pools, excitation)
    except (_Mismatch, RuntimeError, IndexError, TypeError, ValueError, AttributeError):
        return None  # The forward's own steps will raise, if it is an error.


def likely_layout(
    graph: Graph, x: Node, pools: list[Pool], excitation: Excitation | None
) -> Layout | None:
    """Tries shapes that x may have, for lack of an example."""
    operands = operands_of(x, steps_of(pools, excitation))
    for shape, axis in _likely_shapes(graph, pools[0].nodes[-1], excitation is not None):
        example = _meta(shape)

        def value_of(node: Node, example: Tensor = example) -> Any:
            if node.name in QUERIES or (node.name == "python" and _asks_a_shape(node)):
                return node.evaluate(value_of)
            is_state = node.is_known and not _is_argument(node)
            value = graph.values.get(node)
            return (
                value if is_state or (node.is_known and not isinstance(value, Tensor)) else example
            )

        try:
            given = {x: example} | {node: value_of(node) for node in operands}
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue  # The forward takes another rank.
        if layout := prove(x, pools, excitation, given, axis):
            return layout
    return None


def _asks_a_shape(node: Node) -> bool:
    return node.name in QUERIES or not node.is_known or any(map(_asks_a_shape, node.inputs))


def _is_argument(node: Node) -> bool:
    return node.index in (1, 2) or any(map(_is_argument, node.inputs))


def _likely_shapes(
    graph: Graph, pooled: Node, is_whole: bool
) -> Iterator[tuple[tuple[int, ...], int]]:
    """The gate's first layer tells a mean over positions from one over channels or rows."""
    layer = pooled
    while layer.consumers and layer.name not in LAYERS:
        layer = layer.consumers[0]
    weight = graph.values.get(layer.argument(1, "weight")) if layer.name in LAYERS else None
    channels = _ANY_CHANNELS
    if isinstance(weight, Tensor) and weight.dim() > 1 and weight.shape[1] > 1:
        groups = layer.argument(6, "groups", 1)
        channels = weight.shape[1] * (groups if isinstance(groups, int) else 1)
    sizes = _LIKELY_SIZES
    if layer.name in ("conv2d", "conv3d") and not is_whole:
        sizes = tuple(size for size in sizes if len(size) == int(layer.name[-2]))
    yield from (((2, channels, *size), 1) for size in sizes)
    if is_whole or layer.name == "linear":
        yield from (((2, *size, channels), -1) for size in sizes)


def _meta(shape: Iterable[int]) -> Tensor:
    return torch.empty(tuple(shape), device="meta")


def _require(condition: object) -> None:
    if not condition:
        raise _Mismatch


def _each(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,) * count


class _Proof:
    def __init__(self, x: Node, axis: int, values: dict[Node, Any]) -> None:
        self.shape, self.axis, self.values = values[x].shape, axis, values
        self.batch, self.channels = self.shape[0], self.shape[axis]
        self.summed = 1  # A sum has to be divided by the number of its terms.

    def run(self, pools: list[Pool], excitation: Excitation | None) -> Layout:
        _require(3 <= len(self.shape) <= 5)
        pooling = {node for pool in pools for node in pool.nodes}
        for node in steps_of(pools, excitation):
            if node.name in QUERIES or node.name == "python" or node.name in EXPANSIONS:
                result = node.evaluate(self.values.__getitem__)
            elif node.name in VIEWS:
                result = self._view(node)
            elif node in pooling:
                result = self._reduce(node)
            elif excitation and node.name in LAYERS:
                result = self._filter(node) if excitation.op == "eca" else self._matrix(node)
            else:
                result = next(self.values[n] for n in node.inputs if type(self.values[n]) is Tensor)
                _require(result.is_contiguous())
            self.values[node] = result
        pooled = [self.values[pool.nodes[-1]].shape for pool in pools]
        _require(self.summed == 1)
        _require(all(shape.numel() == self.batch * self.channels for shape in pooled))
        if excitation:
            self._check_gate(self.values[excitation.nodes[-1]])
        return Layout(len(self.shape), self.axis, pooled)

    def _argument(self, node: Node, position: int, keyword: str, default: Any = None) -> Any:
        return substitute(node.argument(position, keyword, default), self.values.__getitem__)

    def _view(self, node: Node) -> Tensor:
        source = self.values[node.args[0]]
        _require(source.is_contiguous())
        if node.name == "pad":
            _require(not any(self._argument(node, 1, "pad")))
            return source
        result = node.evaluate(self.values.__getitem__)
        is_view = result is source or result._is_view()  # Indexing with a list gives a copy.
        _require(is_view and result.dtype == source.dtype)
        _require(result.is_contiguous() and result.numel() == source.numel())
        return result

    def _reduce(self, node: Node) -> Tensor:
        shape = self.values[node.args[0]].shape
        if node.name == "div":
            divisor = self._argument(node, 1, "other")
            _require(
                isinstance(divisor, (int, float)) and divisor == self.summed and not node.kwargs
            )
            self.summed = 1
            return _meta(shape)
        if node.name in _POOL_KINDS:
            dims = _each(self._argument(node, 1, "dim", node.kwargs.get("axis")), 1)
            keeps = self._argument(node, 2, "keepdim", node.kwargs.get("keepdims", False))
        else:
            dims, keeps = self._window_dims(node, shape), True
        reduced = {range(len(shape))[dim] for dim in dims}
        _require(reduced and len(reduced) == len(dims))
        outer, inner = self.batch, self.channels
        outer, inner = (outer * inner, 1) if self.axis == 1 else (outer, inner)
        for dim in reduced:
            lies_in_space = shape[:dim].numel() % outer == shape[dim + 1 :].numel() % inner == 0
            _require(shape[dim] == 1 or lies_in_space)
        if node.name == "sum":
            self.summed *= math.prod(shape[dim] for dim in reduced)
        kept = (1 if dim in reduced else size for dim, size in enumerate(shape))
        return _meta(size for dim, size in enumerate(kept) if keeps or dim not in reduced)

    def _window_dims(self, node: Node, shape: torch.Size) -> tuple[int, ...]:
        count = int(node.name[-2])
        _require(len(shape) - count in (1, 2))
        if node.name.startswith("adaptive_"):
            _require(_each(self._argument(node, 1, "output_size"), count) == (1,) * count)
            _require(not self._argument(node, 2, "return_indices"))
        else:
            _require(_each(self._argument(node, 1, "kernel_size"), count) == shape[-count:])
            _require(not any(_each(self._argument(node, 3, "padding", 0), count)))
            _require(self._argument(node, 6, "divisor_override") is None)
        return tuple(range(-count, 0))

    def _layer(self, node: Node) -> tuple[torch.Size, torch.Size, Any, Any]:
        source, weight = self.values[node.args[0]], self._argument(node, 1, "weight")
        _require(source.is_contiguous() and self._argument(node, 6, "groups", 1) == 1)
        bias, padding = self._argument(node, 2, "bias"), self._argument(node, 4, "padding", 0)
        return source.shape, weight.shape, bias, padding

    def _matrix(self, node: Node) -> Tensor:
        shape, (rows, width, *kernel), bias, padding = self._layer(node)
        _require(shape.numel() == self.batch * width and (bias is None or bias.shape == (rows,)))
        if node.name == "linear":
            _require(not kernel and shape[-1] == width)
            return _meta((*shape[:-1], rows))
        ones = [1] * int(node.name[-2])
        _require(kernel == ones and list(shape) == [self.batch, width, *ones])
        _require(isinstance(padding, str) or not any(_each(padding, 1)))
        return _meta((self.batch, rows, *ones))

    def _filter(self, node: Node) -> Tensor:
        shape, (*counts, taps), bias, padding = self._layer(node)
        _require(node.name == "conv1d" and shape == (self.batch, 1, self.channels))
        _require(counts == [1, 1] and taps % 2 == 1 and bias is None)
        _require(padding == "same" or _each(padding, 1) == (taps // 2,))
        for position, keyword in ((3, "stride"), (5, "dilation")):
            _require(_each(self._argument(node, position, keyword, 1), 1) == (1,))
        return _meta(shape)

    def _check_gate(self, gate: Tensor) -> None:
        needed = [0] * len(self.shape)
        needed[0], needed[self.axis] = self.channels, 1
        strides = zip(self.shape, gate.expand(self.shape).stride(), needed, strict=True)
        _require(all(size == 1 or found == step for size, found, step in strides))
