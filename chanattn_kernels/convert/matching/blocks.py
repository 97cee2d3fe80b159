"""Finds a tensor that is multiplied by a function of its own pooled values."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ... import ops
from ..graph import QUERIES, Graph, Node
from . import shapes
from .activations import find_activation
from .shapes import EXPANSIONS, LAYERS, VIEWS, Excitation, Layout, Pool, pool_kind


class Block(NamedTuple):
    """`product = x · gate`. With no `excitation`, the steps from pools to gate stay as they are."""

    x: Node
    pools: list[Pool]
    gate: Node
    product: Node
    excitation: Excitation | None
    layout: Layout  # For a likely shape of x. A call's own shape is checked when it comes.

    @property
    def nodes(self) -> list[Node]:
        """The steps that the kernels replace."""
        pooling = [node for pool in self.pools for node in pool.nodes]
        return [*pooling, *(self.excitation.nodes if self.excitation else ()), self.product]


def find_blocks(graph: Graph) -> list[Block]:
    found = (_block(graph, product, x, gate) for product, x, gate in _products(graph))
    return [block for block in found if block]


def find_unpooled_gates(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each x and product of a block that pools to one value per channel in a way of its own."""
    for product, x, gate in _products(graph):
        if _sources(x, gate, _gives_one_position):
            yield x, product


def _products(graph: Graph) -> Iterator[tuple[Node, Node, Node]]:
    for node in graph.nodes:
        if node.name in ("mul", "multiply") and len(node.args) == 2 and len(node.inputs) == 2:
            x, gate = sorted(node.inputs, key=lambda operand: operand.index)
            if not gate.is_known:
                yield node, x, gate


def _sources(x: Node, gate: Node, is_source: Callable[[Node], object]) -> list[Node]:
    """The nodes through which the gate depends on x. Empty if it does so in any other way."""
    depends = {x}
    pending = [x]
    while pending:
        for user in pending.pop().consumers:
            if user.index <= gate.index and user not in depends:
                depends.add(user)
                pending.append(user)
    sources, pending, seen = [], [gate], {gate}
    while pending:
        node = pending.pop()
        if node is x:
            return []
        if node in depends and is_source(node):
            sources.append(node)
            continue
        inputs = [each for each in node.inputs if each in depends and node in each.consumers]
        pending += [each for each in inputs if each not in seen]
        seen.update(inputs)
    return sources


def _gives_one_position(node: Node) -> bool:
    if node.name.startswith("adaptive_"):
        return node.argument(1, "output_size") in (1, (1,), (1, 1), (1, 1, 1))
    if node.name in ("mean", "amax"):
        return node.argument(1, "dim") in ((2, 3), [2, 3], (-2, -1), [-2, -1])
    is_reshape = node.name in ("view", "reshape") and len(node.args) == 5
    return is_reshape and node.args[3:] == (1, 1)


def _only_consumer(node: Node) -> Node | None:
    consumers = node.consumers
    return consumers[0] if len(consumers) == 1 and consumers[0].args[:1] == (node,) else None


def _pool_from(first: Node) -> Pool | None:
    """Views and reductions, as far as the last reduction."""
    chain: list[Node] = []
    kinds, end = set(), 0
    node: Node | None = first
    while node:
        kind = pool_kind(node) or ("avg" if node.name == "div" and "sum" in kinds else "")
        if not (kind or node.name in VIEWS):
            break
        chain.append(node)
        if kind:
            kinds.add(kind)
            end = len(chain)
        node = _only_consumer(node)
    kinds = {"avg" if kind == "sum" else kind for kind in kinds}
    return Pool(kinds.pop(), chain[:end]) if len(kinds) == 1 else None


def _block(graph: Graph, product: Node, x: Node, gate: Node) -> Block | None:
    starts = [user for user in x.consumers if user.index <= gate.index and user.args[:1] == (x,)]
    candidates = {pool.nodes[-1]: pool for pool in map(_pool_from, starts) if pool}
    if not candidates:
        return None
    pools = [candidates[end] for end in _sources(x, gate, candidates.__contains__)]
    pools.sort(key=lambda pool: pool.nodes[-1].index)
    if not pools:
        return None
    excitation = _excitation(graph, pools[0], product) if len(pools) == 1 else None
    for attempt in (excitation, None) if excitation else (None,):
        if layout := shapes.likely_layout(graph, x, pools, attempt):
            return Block(x, pools, gate, product, attempt, layout)
    return None


def _excitation(graph: Graph, pool: Pool, product: Node) -> Excitation | None:
    """The steps from the pool to the product, if they are those of SE or ECA."""
    nodes: list[Node] = []
    layers: list[Node] = []
    stages: list[str] = []
    last = pool.nodes[-1]
    while last.consumers != [product]:
        step = _only_consumer(last)
        if step and step.name in (*VIEWS, *EXPANSIONS):
            nodes.append(step)
        elif step and step.name in LAYERS:
            nodes.append(step)
            layers.append(step)
            stages.append("layer")
        elif activation := find_activation(graph, last):
            nodes += activation.nodes
            stages.append(activation.name)
        else:
            return None
        last = nodes[-1]
    inner = {*pool.nodes, *nodes}
    if pool.kind not in ("avg", "max") or not stages or stages[-1] not in ops.GATES:
        return None
    if any(
        user.name in QUERIES and not _stays_within(user, inner) for n in inner for user in n.users
    ):
        return None
    if stages[:-1] == ["layer"]:
        return Excitation("eca", nodes, layers, "", stages[-1])
    is_mlp = len(stages) == 4 and stages[0] == stages[2] == "layer" and stages[1] in ops.ACTIVATIONS
    return Excitation("se", nodes, layers, stages[1], stages[-1]) if is_mlp else None


def _stays_within(node: Node, inner: set[Node]) -> bool:
    """Whether a size that is read from an inner vector serves only the block's own steps."""
    return all(
        user in inner or (user.name == "python" and _stays_within(user, inner))
        for user in node.users
    )
