"""The part of a scope that a rule can describe: its ops, what enters, and what leaves."""

import math
from dataclasses import dataclass

from fusedsl.errors import FuseError
from fusedsl.graph.numbers import FLOATS
from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.language.printer import can_write
from fusedsl.matching.scopes import Scopes

_LARGEST_LITERAL = 16


@dataclass(frozen=True, slots=True)
class Excerpt:
    view: View
    path: str
    operations: dict[str, Node]
    """Each after those that it reads, loops aside."""
    outputs: list[Tensor]

    def is_literal(self, tensor: Tensor) -> bool:
        """Whether a constant is a setting, and not a weight: a scalar, or a few integers."""
        view, name = self.view, tensor[0]
        if not view.is_constant(name):
            return False
        dtype, shape = view.constant_facts(name)
        if shape is None or None in shape or 0 in shape[:-1]:
            return False
        size = math.prod(each or 0 for each in shape)
        values = view.values(name) if size <= (1 if dtype in FLOATS else _LARGEST_LITERAL) else None
        return values is not None and can_write(tuple(values))


def excerpt_of(view: View, path: str) -> Excerpt:
    inside = {n for n in Scopes(view).nodes(path) if _is_operation(view.nodes[n], view)}

    def sources(name: str) -> list[str]:
        names = (view.source(tensor)[0] for tensor in view.nodes[name].inputs if tensor)
        return [source for source in names if source in inside]

    def leaving(names: set[str]) -> list[Tensor]:
        readers = (
            n for n in view.nodes.values() if n.name not in names and not _passes_on(n, view)
        )
        read = [view.source(t) for node in readers for t in node.inputs + node.captured if t]
        read += [
            view.source((name, port)) for name, ports in view.outputs.items() for port in ports
        ]
        return sorted({tensor for tensor in read if tensor[0] in names})

    ends = [
        view.source((name, port))
        for name, node in view.nodes.items()
        if view.source((name, 0))[0] in inside and view.is_sink(name) and view.is_pure(node)
        for port in range(view.result_count(node))
    ]
    ends = [tensor for tensor in ends if view.role(tensor[0]) is not Role.SWITCH]
    # What only serves a check or an initialiser stays outside, and what that reads is an output.
    needed = postorder((name for name, _ in sorted({*leaving(inside), *ends})), sources)
    if not needed:
        raise FuseError(
            f"scope `{path}` computes nothing that is used: it holds only weights or checks"
        )
    for node in (view.nodes[name] for name in needed):
        _require_writable(node, view)
    outputs = sorted({*leaving(set(needed)), *ends}, key=lambda t: (-needed.index(t[0]), t[1]))
    return Excerpt(view, path, {name: view.nodes[name] for name in needed}, outputs)


def _passes_on(node: Node, view: View) -> bool:
    """An Identity, or a Switch whose results only anchor a branch's constants."""
    if view.roles[node.op] is Role.SWITCH:
        return all(
            (r.name, 0) in view.behind and not view.readers[r.name] for r in view.readers[node.name]
        )
    return (node.name, 0) in view.behind


def _is_operation(node: Node, view: View) -> bool:
    """Placeholders, variables and reads of variables are inputs, wherever they are."""
    if not any(node.inputs) or view.roles[node.op] is Role.IDENTITY:
        return False
    sources = [view.nodes[view.source(tensor)[0]] for tensor in node.inputs if tensor]
    reads_state = len(sources) == 1 and view.dtype((sources[0].name, 0)) == "resource"
    return not (reads_state and not sources[0].inputs and not view.schemas[node.op].pure)


def _require_writable(node: Node, view: View) -> None:
    if not view.dialect.revisions(node.op):
        raise FuseError(
            f"{view.describe(node.name)} is not a built-in op, so no rule can match it yet"
        )
    if node.opaque:
        raise FuseError(
            f"{view.describe(node.name)} can be fed or holds a subgraph, so no rule can match it"
        )
    for key, value in view.settings(node).items():
        if value is not None and not can_write(value):
            raise FuseError(
                f"a rule cannot write the attribute `{key}` of {view.describe(node.name)}"
            )
