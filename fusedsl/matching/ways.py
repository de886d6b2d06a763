"""The ways in which one pattern vertex can lie on one tensor."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, zip_longest
from typing import Any, NamedTuple

from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import OpSchema
from fusedsl.graph.view import View
from fusedsl.language.terms import (
    TENSOR,
    Blank,
    Choice,
    Guarded,
    Operation,
    Output,
    Reference,
    Term,
    Variable,
)
from fusedsl.matching.constants import Captures, match_constant, match_value

Goal = tuple[Term, Tensor]
"""A vertex, and the tensor that it must match, as it is read: Identity nodes still in front."""

_LOOKAHEAD = 60
"""How many levels of a pattern are tried before branching. Python's stack sets the bound."""


class Way(NamedTuple):
    goals: Sequence[Goal] = ()
    """What must match in turn."""
    nodes: tuple[str, ...] = ()
    """The ops that it takes."""
    captures: Captures = ()
    side: int = 0
    """Of a choice."""
    fault: Any = None
    """Only in near misses: the difference that it overlooks."""


_TRIVIAL = (Way(),)


class Ways:
    def __init__(self, view: View) -> None:
        self.view = view
        self.prefix = ""
        """What the names of matched ops must start with."""
        self._viable: dict[Goal, Sequence[Way]] = {}

    def start(self, prefix: str) -> None:
        self.prefix, self._viable = prefix, {}

    def goals_tried(self) -> Iterable[Goal]:
        return self._viable

    def viable(self, goal: Goal, depth: int = 0) -> Sequence[Way]:
        """The ways whose whole subtrees can fit, leaving aside that names must agree."""
        term = goal[0]
        if type(term) is Variable and term.type == TENSOR:
            return _TRIVIAL
        known = self._viable.get(goal)
        if known is not None:
            return known
        ways = self.local(term, goal[1])
        self._viable[goal] = ways  # a loop that comes back here is given the benefit of the doubt
        if depth < _LOOKAHEAD and ways:
            fitting = []
            for way in ways:
                for inner in way.goals:
                    if not self.viable(inner, depth + 1):
                        break
                else:
                    fitting.append(way)
            ways = self._viable[goal] = fitting
        return ways

    def local(self, term: Term, tensor: Tensor) -> Sequence[Way]:
        """The ways that the vertex itself allows, whatever its operands turn out to be."""
        view = self.view
        name, port = source = view.behind.get(tensor, tensor)
        if type(term) is Operation:
            node = view.nodes[name]
            if port or node.op not in term.ops or not self.is_open(node):
                return ()
            return list(self.chain(term, node)) if term.is_chain else self._node(term, node)
        if type(term) is Choice:
            return [Way(((option, tensor),), side=side) for side, option in enumerate(term.parts)]
        if type(term) is Output:
            return [Way(((term.parts[0], (name, 0)),))] if port == term.port else ()
        if type(term) is Guarded or type(term) is Reference:
            return [Way(((term.parts[0], tensor),))]
        if type(term) is Variable and term.type == TENSOR:
            return _TRIVIAL
        captures = match_constant(term, source, view)
        return () if captures is None else [Way(captures=captures)]

    def is_open(self, node: Node) -> bool:
        """Whether a match may take the node."""
        return not node.opaque and node.name.startswith(self.prefix)

    def _node(self, term: Operation, node: Node) -> Sequence[Way]:
        if node.output_names and not self._has_results(term, node):
            return ()
        goals = operand_goals(term.parts, node.inputs)
        captures = None if goals is None else self.attributes(term, node)
        if goals is None or captures is None:
            return ()
        straight = Way(goals, (node.name,), captures)
        if len(goals) != 2:
            return [straight]
        (a, x), (b, y) = goals
        if a is b or x == y or not self.view.commutes(node):
            return [straight]
        return [straight, Way(((a, y), (b, x)), (node.name,), captures)]

    def _has_results(self, term: Operation, node: Node) -> bool:
        """Where no attribute counts an op's results, their number is part of what it computes."""
        is_list = any(
            port.many and not port.count_attribute for port in self.schema(term, node).outputs
        )
        return not is_list or len(node.output_names) == term.results

    def attributes(self, term: Operation, node: Node) -> Captures | None:
        """What the attributes capture, or None if one differs."""
        settings = self.view.settings(node, self.schema(term, node))
        if not term.attributes:
            return None if settings else ()
        if not settings.keys() <= term.attributes.keys():
            return None
        captures: Captures = ()
        for name, wanted in term.attributes.items():
            value = settings[name] if name in settings else self.attribute(term, node, name)
            found = match_value(wanted, value, "float32")
            if found is None:
                return None
            captures += found
        return captures

    def schema(self, term: Operation, node: Node) -> OpSchema:
        return term.declared.schema if term.declared else self.view.schemas[node.op]

    def attribute(self, term: Operation, node: Node, name: str) -> Any:
        return self.schema(term, node).value_of(name, self.view.graph.attributes(node.name))

    def chain(self, term: Operation, root: Node, pretend: str = "") -> Iterator[Way]:
        """Try each cut of the graph's tree. Flattening it would swallow `x` when `x = a * b`.

        The node named `pretend` counts as a link whatever its op.
        """
        commutes = bool(pretend) or self.view.commutes(root)
        for nodes, leaves in self._cuts(term, root, len(term.parts), pretend):
            orders = permutations(leaves) if commutes else [leaves]
            assignments = dict.fromkeys(tuple(zip(term.parts, o, strict=True)) for o in orders)
            yield from (Way(goals, nodes) for goals in assignments)

    def _cuts(
        self, term: Operation, node: Node, count: int, pretend: str
    ) -> Iterator[tuple[tuple[str, ...], tuple[Tensor, ...]]]:
        """The subtrees under `node` that have `count` leaves: their nodes, and the leaves."""
        if len(node.inputs) != 2 or self.view.settings(node):
            return

        def below(tensor: Any, count: int) -> list[tuple[tuple[str, ...], tuple[Tensor, ...]]]:
            if tensor is None or count == 1:
                return [((), (tensor,))] if tensor else []
            inner = self.view.nodes[self.view.source(tensor)[0]]
            joins = (inner.op in term.ops and self.is_open(inner)) or inner.name == pretend
            return list(self._cuts(term, inner, count, pretend)) if joins else []

        for left_count in range(count - 1, 0, -1):
            for left, left_leaves in below(node.inputs[0], left_count):
                for right, right_leaves in below(node.inputs[1], count - left_count):
                    yield (node.name, *left, *right), left_leaves + right_leaves


def operand_goals(parts: Sequence[Term], inputs: Sequence[Tensor | None]) -> list[Goal] | None:
    """Operands paired with inputs, or None unless both leave out the same ones."""
    goals = []
    for part, tensor in zip_longest(parts, inputs):
        if (part is None or type(part) is Blank) != (tensor is None):
            return None
        if part and tensor:
            goals.append((part, tensor))
    return goals
