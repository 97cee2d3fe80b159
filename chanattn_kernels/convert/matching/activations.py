"""Recognises an activation or a gate, whether it is one operator or is spelled out."""

from typing import Any, NamedTuple

from ..graph import Graph, Node

MOST_STEPS = 6
_SINGLE = ("relu", "relu6", "silu", "sigmoid", "hardswish", "hardsigmoid")
STEPS = (*_SINGLE, "gelu", "leaky_relu", "hardtanh", "clamp", "clip", "add", "mul", "div")
_X = "x"


class Activation(NamedTuple):
    name: str
    nodes: list[Node]


def find_activation(graph: Graph, source: Node) -> Activation | None:
    """The one that takes `source`, if nothing else needs the values before or within it."""
    terms: dict[Node, Any] = {source: _X}
    found = None
    while len(terms) <= MOST_STEPS:
        pending = {user for node in terms for user in node.consumers} - terms.keys()
        step = min(pending, key=lambda node: node.index, default=None)
        term = step and _term(graph, step, terms)
        if step is None or term is None:
            break
        if step.mutates and step.args[0].consumers[-1] is not step:
            break  # A later step would see the changed values.
        terms[step] = term
        is_closed = all(
            user in terms for node in terms if node is not step for user in node.consumers
        )
        if is_closed and isinstance(term, str):
            found = Activation(term, list(terms)[1:])
    return found


def _term(graph: Graph, node: Node, terms: dict[Node, Any]) -> Any:
    """The name of a function of the source, a tuple for a part of one, or None."""
    if node.name not in STEPS or not node.args:
        return None

    def operand(position: int, keyword: str, default: Any = None) -> Any:
        value = node.argument(position, keyword, default)
        if isinstance(value, Node) and value not in terms:
            return graph.pin(value) if isinstance(graph.values.get(value), float) else None
        return terms[value] if isinstance(value, Node) else value

    name, first = node.name, operand(0, "input")
    if name in ("hardtanh", "clamp", "clip"):
        suffix = "_val" * (name == "hardtanh")
        name = "relu6" if (operand(1, f"min{suffix}"), operand(2, f"max{suffix}")) == (0, 6) else ""
    if first == _X and (
        name in _SINGLE
        or (name == "gelu" and operand(1, "approximate", "none") == "none")
        or (name == "leaky_relu" and operand(1, "negative_slope", 0.01) == 0.01)
    ):
        return name
    if name == "relu6":
        return ("relu6(x + 3)",) if first == ("x + 3",) else None
    if name not in ("add", "mul", "div") or len(node.args) != 2 or node.kwargs:
        return None
    second = operand(1, "other")
    if name == "div":
        name, second = "mul", 1 / 6 if second == 6 else None
    for pair in ((first, second), (second, first)):
        for parts, term in _COMPOSITES:
            if (name, *pair) == parts:
                return term
    return None


_COMPOSITES = (
    (("add", _X, 3), ("x + 3",)),
    (("mul", _X, "sigmoid"), "silu"),
    (("mul", _X, "hardsigmoid"), "hardswish"),
    (("mul", ("relu6(x + 3)",), 1 / 6), "hardsigmoid"),
    (("mul", _X, ("relu6(x + 3)",)), ("6·hardswish",)),
    (("mul", ("6·hardswish",), 1 / 6), "hardswish"),
)
