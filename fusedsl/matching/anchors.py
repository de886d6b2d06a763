"""Where to try a vertex: start at the rarest thing upstream of it, and climb along the readers."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fusedsl.analysis.snapshot import Snapshot
from fusedsl.compiling.pattern import Pattern
from fusedsl.compiling.vertices import ConstantVertex, InputVertex, OpVertex, PortVertex, Vertex
from fusedsl.ir.graph import Node, Value
from fusedsl.ir.order import postorder
from fusedsl.ir.schema import Role


@dataclass(eq=False, slots=True)
class _Climb:
    """A way to list values that include all those which a vertex can match."""

    below: Sequence["_Climb"]
    step: Callable[[list[Value]], list[Value]]
    """From the values of those below to its own."""
    starts: Mapping[Hashable, int]
    """Where it starts, and at how many nodes."""
    values: list[Value] | None = None

    @property
    def cost(self) -> int:
        return sum(self.starts.values())


class Anchors:
    """Serves all rules on one snapshot. Many of their climbs start alike, and so are shared."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._climbs: dict[Hashable, _Climb] = {}
        self._queues: dict[_Climb, tuple[Container[Node], list[Value]]] = {}
        """A climb's values, last first, less those that have been seen to be among some taken nodes."""

    def everywhere(self, pattern: Pattern, vertex: Vertex) -> list[Value]:
        """Every value that `vertex` could match."""
        return _values(self._plan(pattern, vertex, {}))

    def near(
        self,
        pattern: Pattern,
        vertex: Vertex,
        mapped: Mapping[Vertex, Value],
        taken: Container[Node],
    ) -> Iterator[Value]:
        """Where a further output may be: next to what is mapped, or else next to a twin of that.

        From one call to the next, the same `taken` may grow but never shrink.
        """
        known = {v: value for v, value in mapped.items() if type(v) is not ConstantVertex}
        closest = self._plan(pattern, vertex, known)
        yield from self._untaken(closest, taken)
        unique = {v: value for v, value in known.items() if _is_unique(v, value.source.node)}
        further = self._plan(pattern, vertex, unique)
        if further is not closest:
            tried = set(_values(closest))
            yield from (value for value in self._untaken(further, taken) if value not in tried)

    def _untaken(self, climb: _Climb, taken: Container[Node]) -> Iterator[Value]:
        """The first that fits is taken, so the order must not depend on names."""
        earlier, values = self._queues.get(climb, (None, []))
        if earlier is not taken:
            values = list(_values(climb))
            if values[1:]:
                values.sort(key=self.snapshot.position, reverse=True)
            self._queues[climb] = taken, values
        while values and values[-1].node in taken:
            values.pop()
        return (value for value in reversed(values) if value.node not in taken)

    def _plan(self, pattern: Pattern, vertex: Vertex, known: Mapping[Vertex, Value]) -> _Climb:
        """The cheapest climb to `vertex`. An input or a constant has none, as it can be anywhere."""
        climbs: dict[Vertex, _Climb] = {}
        for each in postorder([vertex], lambda v: () if v in known else pattern.parts[v]):
            parts = pattern.parts[each]
            below = [climbs[part] for part in parts if part in climbs]
            if each in known:
                climbs[each] = self._at(known[each].source)
            elif isinstance(each, OpVertex):
                climbs[each] = self._to_op(each, below)
            elif below and len(below) == len(parts):
                climbs[each] = self._joined(below, each.port if type(each) is PortVertex else None)
        return climbs.get(vertex) or self._at_heads(pattern, vertex)

    def _at(self, value: Value) -> _Climb:
        """It costs one less than the value has readers, as the mapping already holds one of them."""
        readers = sum(len(result.readers) for result in value.node.results)
        return self._climbs.setdefault(value, _Climb((), list, {value: readers - 1}, [value]))

    def _at_ops(self, ops: tuple[str, ...]) -> _Climb:
        if ops not in self._climbs:
            values = [node.result for op in ops for node in self.snapshot.by_op.get(op, ())]
            self._climbs[ops] = _Climb((), list, {ops: len(values)}, values)
        return self._climbs[ops]

    def _at_heads(self, pattern: Pattern, vertex: Vertex) -> _Climb:
        """For a choice that is met again, round a loop, before its sides have their climbs."""
        climbs = []
        for head in pattern.heads(vertex):
            port = head.port if isinstance(head, PortVertex) else 0
            for each in pattern.parts[head] if port else [head]:
                if isinstance(each, OpVertex):
                    climbs.append(self._joined([self._at_ops(each.term.ops)], port))
        return self._joined(climbs, None)

    def _to_op(self, vertex: OpVertex, below: Sequence[_Climb]) -> _Climb:
        term = vertex.term
        direct, best = self._at_ops(term.ops), min(below, key=lambda c: c.cost, default=None)
        # Of equally rare starts the deeper is better, as each step up weeds out more.
        if best is None or direct.cost < best.cost:
            return direct
        most = len(term.parts) - 1 if term.is_chain else 1
        climb = _Climb([best], partial(_readers, ops=term.ops, most=most), best.starts)
        return self._climbs.setdefault((best, term.ops, most), climb)

    def _joined(self, below: Sequence[_Climb], port: int | None) -> _Climb:
        """The values of any of these, or their nodes' results at `port`."""
        starts = {start: count for climb in below for start, count in climb.starts.items()}
        climb = _Climb(below, partial(_at_port, port=port), starts)
        return self._climbs.setdefault((*below, port), climb)


def _values(climb: _Climb) -> list[Value]:
    for each in postorder([climb], lambda c: c.below if c.values is None else ()):
        if each.values is None:
            each.values = each.step([value for below in each.below for value in below.values or ()])
    return climb.values or []


def _at_port(values: Iterable[Value], port: int | None) -> list[Value]:
    return list(dict.fromkeys(values if port is None else (v.node.output(port) for v in values)))


def _readers(values: list[Value], ops: tuple[str, ...], most: int) -> list[Value]:
    """The results of readers with one of these ops, up to `most` in a row."""
    reached: dict[Value, None] = {}
    for _ in range(most):
        found = []
        for value in values:
            for reader in value.readers:
                result = reader.result
                if result.source is not result:
                    values.append(result)
                elif reader.op in ops and result not in reached:
                    reached[result] = None
                    found.append(result)
        values = found
    return list(reached)


def _is_unique(vertex: Vertex, node: Node) -> bool:
    """Whether the vertex can have no twin, as far as the climb is concerned."""
    return type(vertex) is InputVertex or not node.is_pure or node.schema.role is Role.MERGE
