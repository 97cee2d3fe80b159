"""Joins a block or a norm with its neighbours, as far as nothing else needs what lies between."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ... import modules, ops
from ..graph import QUERIES, Graph, Node
from . import shapes
from .activations import MOST_STEPS, STEPS, Activation, find_activation
from .blocks import Block, find_blocks

_DRAWS = frozenset(("bernoulli", "rand", "rand_like", "uniform"))
# Their result is new memory.
_ALLOCATE = frozenset(
    "add avg_pool1d avg_pool2d avg_pool3d batch_norm div empty floor group_norm max_pool1d "
    "max_pool2d max_pool3d mul new_empty new_ones rand relu sigmoid silu sub".split()
).union(shapes.LAYERS, ("mean", "adaptive_avg_pool2d"))
# A fused op runs where its last step stood, so its earlier steps are put off past these.
_CAN_BE_PASSED = _ALLOCATE.union(
    QUERIES, shapes.VIEWS, ("python", "log_api_usage_once", "lt", "ge", "to", "float")
)


class Tail(NamedTuple):
    """`post_act(x · mask / divisor + shortcut)`, where each step is optional."""

    nodes: list[Node]
    mask: Node | None
    divisor: Any
    shortcut: Node | None
    post_act: str | None


@dataclass
class Site:
    """The steps that one op replaces. It has a norm, a block, one of our own blocks, or two."""

    x: Node
    norm: Node | None = None
    pre_act: Activation | None = None
    block: Block | None = None
    own_block: Node | None = None
    tail: Tail | None = None
    core: list[Node] = field(default_factory=list)  # The steps of either kind of block.

    @property
    def before(self) -> list[Node]:
        """The steps before the block. Each gives a tensor with the shape and dtype of x."""
        return [*filter(None, [self.norm]), *(self.pre_act.nodes if self.pre_act else ())]

    @property
    def head(self) -> list[Node]:
        return self.before + self.core

    @property
    def nodes(self) -> list[Node]:
        return self.head + (self.tail.nodes if self.tail else [])

    @property
    def is_split(self) -> bool:
        """Whether the block's own layers run between a fused squeeze and a fused scale."""
        return self.block is not None and self.block.excitation is None


def find_sites(graph: Graph) -> list[Site]:
    """They share no step, and are in the order of the forward."""
    sites: list[Site] = []
    taken: set[Node] = set()

    def take(site: Site) -> None:
        if taken.isdisjoint(site.nodes):
            sites.append(site)
            taken.update(site.nodes)

    for block in find_blocks(graph):
        if site := _block_site(graph, block, taken):
            take(site)
    for node in graph.nodes:
        if node.name == "block" and len(node.args) == 1 and not node.kwargs and node.inputs[1:]:
            site = _with_neighbours(graph, Site(node.args[0], own_block=node, core=[node]), taken)
            if len(site.nodes) > 1:
                take(site)
    for node in reversed(graph.nodes):  # Of two norms that are added, the later one takes the sum.
        if _is_norm(graph, node) and node not in taken:
            site = Site(node.args[0], node, _pre_act(graph, node))
            if not _can_wait(graph, site, site.head):
                continue
            site.tail = _tail(graph, site, taken)
            if len(site.nodes) > 1:
                take(site)
    return sorted(sites, key=lambda site: site.nodes[-1].index)


def _block_site(graph: Graph, block: Block, taken: set[Node]) -> Site | None:
    x, product = block.x, block.product
    changes_x = product.mutates and product.args[0] is x
    if block.excitation:
        core = [*shapes.steps_of(block.pools, block.excitation), product]
        site = _with_neighbours(graph, Site(x, block=block, core=core), taken)
        if _can_wait(graph, site, site.head) and (site.before or not changes_x):
            return site
    pools = [pool for pool in block.pools if pool.kind != "first max"]
    if product.mutates or not pools or len({pool.kind for pool in pools}) < len(pools):
        return None
    operands = shapes.operands_of(x, shapes.steps_of(pools, None))
    if any(operand.index > pools[0].nodes[-1].index for operand in operands):
        pools = pools[:1]  # Both would be computed there.
    for node in (node for pool in pools for node in pool.nodes[:-1]):
        if len(node.users) > 1:
            return None
    start = min(pool.nodes[0].index for pool in pools)
    for node in graph.nodes[start : product.index]:  # The squeeze keeps x, which a mean would not.
        if not _is_private(node, start - 1) if node.mutates else not node.name and x in node.inputs:
            return None
    block = block._replace(pools=pools, excitation=None)
    return Site(x, block=block, core=block.nodes)


def _with_neighbours(graph: Graph, site: Site, taken: set[Node]) -> Site:
    is_channels_first = site.block is None or site.block.layout.channel_axis == 1
    if is_channels_first and set(site.x.consumers) <= set(site.core):
        wider = _with_norm(graph, site)
        if wider and taken.isdisjoint(wider.before) and _can_wait(graph, wider, wider.head):
            site = wider
    site.tail = _tail(graph, site, taken)
    return site


def _with_norm(graph: Graph, site: Site) -> Site | None:
    if _is_norm(graph, site.x):
        return replace(site, x=site.x.args[0], norm=site.x)
    sources = {site.x}
    for _ in range(MOST_STEPS):
        sources |= {each for node in sources for each in node.inputs if node.name in STEPS}
    for source in sorted(sources, key=_order):
        activation = _pre_act(graph, source)
        if not activation or activation.nodes[-1] is not site.x:
            continue
        if _is_norm(graph, source):
            return replace(site, x=source.args[0], norm=source, pre_act=activation)
        if not any(node.mutates and node.args[0] is source for node in activation.nodes):
            return replace(site, x=source, pre_act=activation)
    return None


def _order(node: Node) -> int:
    return node.index


def _is_norm(graph: Graph, node: Node) -> bool:
    """A cumulative average has another momentum at each call, which would need another plan."""
    if node.name != "batch_norm" or not isinstance(node.argument(0, "input"), Node):
        return False
    momentum = node.argument(6, "momentum")
    is_functional = getattr(node.target, "__module__", "") == "torch.nn.functional"
    return is_functional and (not isinstance(momentum, Node) or momentum.is_known)


def _pre_act(graph: Graph, source: Node) -> Activation | None:
    found = find_activation(graph, source)
    return found if found and found.name in ops.PRE_ACTIVATIONS else None


def _tail(graph: Graph, site: Site, taken: set[Node]) -> Tail | None:
    nodes: list[Node] = []

    def take(name: str) -> tuple[Any, ...]:
        """The other operands of the next step, if it has this name."""
        last = nodes[-1] if nodes else site.head[-1]
        users = last.users if nodes else last.consumers
        if len(users) != 1 or (step := users[0]).name != name or step in taken:
            return ()
        if name == "relu":
            others: tuple[Any, ...] = (name,)
        else:
            others = tuple(arg for arg in step.args if arg is not last)
            if step.kwargs or len(step.args) != 2 or len(others) != 1:
                return ()
            is_number = isinstance(graph.values.get(others[0], others[0]), (int, float))
            if is_number != (name == "div") or (name == "mul" and not _is_drawn(others[0])):
                return ()
        if (step.mutates or name == "div") and step.args[0] is not last:
            return ()
        if not _can_wait(graph, site, [*site.head, *nodes, step]):
            return ()
        nodes.append(step)
        return others

    divisor = take("div")
    mask = take("mul")
    divisor = divisor or (take("div") if mask else ())
    if not mask:
        divisor, nodes = (), []
    shortcut = take("add")
    post_act = take("relu") if shortcut or site.core else ()
    if not nodes:
        return None
    return Tail(
        nodes, *(found[0] if found else None for found in (mask, divisor, shortcut, post_act))
    )


def _is_drawn(node: Any, depth: int = 5) -> bool:
    if not isinstance(node, Node) or node.is_known or node.name in QUERIES or not depth:
        return False
    return node.name in _DRAWS or any(_is_drawn(source, depth - 1) for source in node.inputs)


def _can_wait(graph: Graph, site: Site, nodes: Iterable[Node]) -> bool:
    """Whether these steps can all run at the place of the last, past the steps between them."""
    own = set(nodes)
    first, last = min(map(_order, own)), max(map(_order, own))
    module = graph.values.get(site.own_block.target) if site.own_block else None
    may_draw = not isinstance(module, (modules.GSACA, modules.MECA))
    for node in graph.nodes[first:last]:
        if node in own or node.is_known:
            continue
        if not (may_draw if node.name in _DRAWS else node.name in _CAN_BE_PASSED):
            return False
        if node.mutates and not _is_private(node.args[0], first):
            return False
        if site.norm and node.name == "batch_norm":
            statistics = node.argument(1, "running_mean")
            if statistics is not None and statistics is site.norm.argument(1, "running_mean"):
                return False
    return True


def _is_private(node: Node, start: int) -> bool:
    """Whether no step that has been put off can read this tensor."""
    while node.mutates:
        node = node.args[0]
    is_counter = node.is_known and node.args[-1:] == ("num_batches_tracked",)
    return is_counter or (node.index > start and node.name in _ALLOCATE)
