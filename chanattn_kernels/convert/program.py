"""Writes a graph out as two Python functions: its guards, and its steps with the sites fused.

Both take the module as an argument and reach its layers by their names, so a replica can run them.
"""

import keyword
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import nn

from .. import module_private
from . import fusions
from .graph import Graph, Node, nodes_in
from .matching import Site, Tail
from .matching.shapes import EXPANSIONS

_INPUTS = "v0, v1, v2"  # The module, its positional arguments and its keywords.
_VARIABLE = re.compile(r"\b[vf]\d+\b")
_NORM_ARGUMENTS = (
    *(("running_mean", None), ("running_var", None), ("weight", None), ("bias", None)),
    *(("training", False), ("momentum", 0.1), ("eps", 1e-5)),
)


class Program(NamedTuple):
    """While it `holds`, `run` equals the stock forward. It is None if it would gain nothing."""

    holds: Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], bool]
    run: Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any] | None


def write_program(graph: Graph, sites: list[Site], name: str) -> Program:
    holds = _Writer().guards(graph, f"<guards of accelerated {name}>")
    return Program(holds, _Writer().steps(graph, sites, f"<accelerated {name}>") if sites else None)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}

    def text(self, value: Any) -> str:
        kind = type(value)
        if kind is Node:
            return f"v{value.index}"
        if kind is tuple or kind is list:
            items = "".join(f"{self.text(item)}, " for item in value)
            return f"({items})" if kind is tuple else f"[{items}]"
        if kind is dict:
            items = ", ".join(f"{self.text(key)}: {self.text(item)}" for key, item in value.items())
            return f"{{{items}}}"
        if kind is slice:
            return f"slice{self.text((value.start, value.stop, value.step))}"
        if value is None or kind is bool:
            return repr(value)
        self.constants[name := f"c{id(value)}"] = value
        return name

    def expression(self, node: Node) -> str:
        target, args = node.target, node.args
        if target is module_private.member:
            return f"{self.text(args[0])}.{args[1]}[{self.text(args[2])}]"
        if target is getattr and len(args) == 2 and _is_name(args[1]):
            return f"{self.text(args[0])}.{args[1]}"
        if target is operator.getitem:
            return f"{self.text(args[0])}[{self.text(args[1])}]"
        if isinstance(target, str):
            callee, args = f"{self.text(args[0])}.{target}", args[1:]
        else:
            callee = self.text(target)
        keywords = [f"**{self.text(node.kwargs)}"] if node.kwargs else []
        return f"{callee}({', '.join([*map(self.text, args), *keywords])})"

    def assign(self, nodes: Iterable[Node], indent: str = "") -> None:
        self.lines += [f"{indent}{self.text(node)} = {self.expression(node)}" for node in nodes]

    def function(self, lines: Iterable[str], filename: str) -> Any:
        source = "\n    ".join([f"def forward({_INPUTS}):", *lines])
        exec(compile(source, filename, "exec"), self.constants)
        return self.constants["forward"]

    def guards(self, graph: Graph, filename: str) -> Any:
        defined = set(graph.nodes[:3])

        def define(nodes: Iterable[Node]) -> None:
            for node in nodes:
                if node not in defined:
                    defined.add(node)
                    define(node.inputs)
                    self.assign([node], "    ")

        for condition, operands in graph.guards.values():
            define(nodes_in(operands))
            test = condition.format(*map(self.text, operands))
            self.lines.append(f"    if not ({test}): return False")
        # What a guard reads may be gone, or may have become anything.
        ending = "except Exception:", "    return False", "return True"
        return self.function(["try:", *self.lines, *ending], filename)

    def steps(self, graph: Graph, sites: list[Site], filename: str) -> Any:
        site_of = {node: site for site in sites for node in site.nodes}
        needed = set(nodes_in(graph.result))
        for node in reversed(graph.nodes):
            if node in needed or not node.is_known:
                needed.update([node, *node.inputs])
        fusion_of = {
            id(site): fusions.Split(site.block)
            if site.block and site.is_split
            else fusions.Whole(site)
            for site in sites
        }
        for node in graph.nodes[3:]:
            if site := site_of.get(node):
                write = self.split_step if site.is_split else self.whole_step
                write(node, site, fusion_of[id(site)])
            elif node in needed:
                self.assign([node])
        self.lines.append(f"return {self.text(graph.result)}")
        return self.function(_freeing_values(self.lines), filename)

    def whole_step(self, node: Node, site: Site, fusion: Any) -> None:
        """Until the op has run, x stands in for the values within it, to give their shape."""
        text, last = self.text, site.head[-1]
        call, x = f"f{last.index}", text(site.x)
        if node is last:
            given = text((site.x, _norm_arguments(site), _weights(site), tuple(fusion.operands)))
            self.lines += [f"{call} = {text(fusion)}.bind{given}", f"if {call}:"]
            self.lines += [f"    {text(last)} = {x if site.tail else f'{call}()'}", "else:"]
            self.assign(site.head, "    ")
        elif node in site.before:
            self.lines.append(f"{text(node)} = {x}")
        elif site.tail and node is site.tail.nodes[-1]:
            keywords, parts = f"f{node.index}", text(_tail_parts(site.tail))
            self.lines += [
                f"{keywords} = {call} and {text(fusion)}.tail({text(last)}, **{parts})",
                f"if {keywords}:",
                f"    {text(node)} = {call}(**{keywords})",
                "else:",
                f"    {text(last)} = {call}() if {call} else {text(last)}",
            ]
            self.assign(site.tail.nodes, "    ")

    def split_step(self, node: Node, site: Any, fusion: Any) -> None:
        text, block = self.text, site.block
        squeezed, x = f"f{block.product.index}", text(block.x)
        for index, pool in enumerate(block.pools):
            if node is pool.nodes[-1]:
                if index == 0:
                    operands = text(tuple(fusion.operands))
                    self.lines.append(f"{squeezed} = {text(fusion)}.squeeze({x}, {operands})")
                self.lines += [f"if {squeezed}:", f"    {text(node)} = {squeezed}.pooled[{index}]"]
                self.lines.append("else:")
                self.assign(pool.nodes, "    ")
        if node is block.product:
            gate = block.gate.args[0] if block.gate.name in EXPANSIONS else block.gate
            scaled = f"{text(fusion)}.scale({squeezed}, {x}, {text(gate)}, {text(block.gate)})"
            self.lines += [f"{text(node)} = {squeezed} and {scaled}", f"if {text(node)} is None:"]
            self.assign([node], "    ")


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _norm_arguments(site: Site) -> tuple[Any, ...]:
    if site.norm is None:
        return ()
    return tuple(site.norm.argument(i, *each) for i, each in enumerate(_NORM_ARGUMENTS, start=1))


def _weights(site: Site) -> tuple[Any, ...]:
    if site.own_block:
        return (site.own_block.target,)
    layers = site.block.excitation.layers if site.block and site.block.excitation else ()
    return tuple(layer.argument(*each) for layer in layers for each in ((1, "weight"), (2, "bias")))


def _tail_parts(tail: Tail) -> dict[str, Any]:
    parts = {"mask": tail.mask, "divisor": tail.divisor, "shortcut": tail.shortcut}
    return {name: part for name, part in parts.items() if part is not None}


def _freeing_values(lines: list[str]) -> list[str]:
    """Drops each value after its last use, or inference would hold all its feature maps at once."""
    last_use = {name: index for index, line in enumerate(lines) for name in _VARIABLE.findall(line)}
    written, pending = [], []
    for index, line in enumerate(lines[:-1]):
        written.append(line)
        ended = [name for name in dict.fromkeys(_VARIABLE.findall(line)) if last_use[name] == index]
        pending += ended
        if ended and line.startswith(" "):
            written.append(f"    {' = '.join(ended)} = None")
        if pending and not lines[index + 1].startswith((" ", "else:")):
            written.append(f"{' = '.join(pending)} = None")
            pending = []
    return [*written, lines[-1]]
