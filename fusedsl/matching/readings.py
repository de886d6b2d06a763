"""The candidates for one vertex at one value: the ways in which that value can be read.

The plain reading of a value is its node with that node's operands. A commutative op can also be
read with its operands exchanged, and a tree of products or sums as one op with many operands.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from fusedsl.compiling.constants import Captures
from fusedsl.compiling.pattern import Edge
from fusedsl.compiling.vertices import ChainVertex, ChoiceVertex, OpVertex, PortVertex, Vertex
from fusedsl.ir.graph import Node, Value


class Candidate:
    """What one pattern vertex may be mapped to. Two vertices on one node have one each."""

    __slots__ = ("captures", "host", "level", "nodes", "operands", "side", "value")

    def __init__(
        self,
        value: Value,
        operands: Sequence[Value | None] = (),
        nodes: tuple[Node, ...] = (),
        side: int = 0,
    ) -> None:
        self.value = value
        """As it is read, with any Identity nodes still in front of it."""
        self.operands = operands
        self.nodes = nodes
        """The real nodes that it covers."""
        self.side = side
        self.host: Value | Candidate = value
        """Its vertex in the host graph: the value, or for a further reading the candidate itself."""
        self.captures: Captures = ()
        self.level = 0
        """How many pairs were mapped before it."""


def further_reading(
    value: Value, operands: Sequence[Value | None], nodes: tuple[Node, ...]
) -> Candidate:
    candidate = Candidate(value, operands, nodes)
    candidate.host = candidate
    return candidate


@dataclass(frozen=True, slots=True)
class Bounds:
    """The nodes that a match may take."""

    scope: str | None = None
    taken: Container[Node] = ()

    def allow(self, node: Node) -> bool:
        if node.barrier or node in self.taken:
            return False
        return self.scope is None or node.path.startswith(self.scope + "/")


Admits = Callable[[Edge, Value], bool]
"""Whether a value is worth trying as an edge's operand."""
Cut = tuple[tuple[Node, ...], tuple[Value, ...]]
"""The top of a tree of binary ops: its nodes, and the values at which it is cut off."""


def candidates(
    vertex: Vertex, value: Value, edges: Sequence[Sequence[Edge]], bounds: Bounds, admits: Admits
) -> Iterable[Candidate]:
    """`edges` lead to the operands of each side. They thin out a choice's sides and a chain's orders."""
    node = value.source.node
    if type(vertex) is OpVertex:
        plain = Candidate(value, node.inputs, (node,))
        if _can_exchange(vertex, node):
            return plain, further_reading(value, node.inputs[::-1], (node,))
        return (plain,)
    if type(vertex) is ChoiceVertex:
        sides = (side for side, into in enumerate(edges) if not into or admits(into[0], value))
        return [Candidate(value, (value,), (), side) for side in sides]
    if type(vertex) is ChainVertex:
        ops = vertex.term.ops

        def is_link(inner: Node) -> bool:
            return inner.op in ops and bounds.allow(inner)

        found = cuts(node, len(vertex.given), is_link) if is_link(node) else ()
        return chain_readings(value, found, edges[0], admits, commutes=node.commutes)
    return (Candidate(value, (node.result,) if type(vertex) is PortVertex else ()),)


def _can_exchange(vertex: OpVertex, node: Node) -> bool:
    """Whether exchanging the operands is allowed, and could give another match."""
    parts, inputs = vertex.term.parts, node.inputs
    if not node.schema.commutative or len(parts) != 2 or len(inputs) != 2:
        return False
    return parts[0] is not parts[1] and inputs[0] is not inputs[1] and node.commutes


def cuts(node: Node, count: int, is_link: Callable[[Node], bool]) -> Iterator[Cut]:
    """The subtrees under `node` that have `count` leaves.

    Each is tried, since flattening the whole tree would swallow an input that is itself a product.
    """
    if len(node.inputs) != 2 or node.settings:
        return

    def below(value: Value | None, count: int) -> list[Cut]:
        if value is None:
            return []
        if count == 1:
            return [((), (value,))]
        inner = value.source.node
        return list(cuts(inner, count, is_link)) if is_link(inner) else []

    for left_count in range(count - 1, 0, -1):
        for left, left_leaves in below(node.inputs[0], left_count):
            for right, right_leaves in below(node.inputs[1], count - left_count):
                yield (node, *left, *right), left_leaves + right_leaves


def chain_readings(
    value: Value, found: Iterable[Cut], edges: Sequence[Edge], admits: Admits, *, commutes: bool
) -> Iterator[Candidate]:
    by_port = {edge.port: edge for edge in edges}

    def orders(chosen: tuple[Value, ...], rest: tuple[Value, ...]) -> Iterator[tuple[Value, ...]]:
        if not rest:
            yield chosen
        edge = by_port.get(len(chosen))
        for index, leaf in enumerate(rest):
            if leaf not in rest[:index] and (edge is None or admits(edge, leaf)):
                yield from orders((*chosen, leaf), rest[:index] + rest[index + 1 :])

    for nodes, leaves in found:
        for order in orders((), leaves) if commutes else [leaves]:
            yield further_reading(value, order, nodes)
