"""A complete match: the real nodes and values behind a mapping."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusedsl.analysis.equivalence import Equivalence, Pair
from fusedsl.compiling.pattern import Pattern
from fusedsl.compiling.vertices import ChoiceVertex, Vertex
from fusedsl.ir.graph import Node, Value
from fusedsl.language.rules import Rule
from fusedsl.language.terms import Term
from fusedsl.matching import search
from fusedsl.matching.formulas import Bindings
from fusedsl.matching.readings import Candidate
from fusedsl.matching.refusals import GUARD_CODES, Obstacle, Refusal


class Anchor(NamedTuple):
    """Where a search starts."""

    root: Vertex
    value: Value
    scope: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    rule: Rule
    anchor: Anchor
    bindings: Bindings
    conditions: Sequence[Term]
    """The `where` of each pattern that the match goes through."""
    inputs: tuple[Value, ...]
    """The very values that the matched ops take, so an Identity in front of one stays outside."""
    outputs: Mapping[str, Value]
    operations: Mapping[Node, None]
    """The matched ops, without constants and Identity nodes."""
    size: int
    """How many of them the pattern names. The others compute one of those again."""
    twins: Sequence[Pair]
    """Inputs and constants, each with a twin that some matched op reads in its place."""

    @property
    def scope(self) -> str | None:
        return self.anchor.scope

    @property
    def where(self) -> str:
        return self.scope or next(iter(self.outputs.values())).node.name

    @property
    def extent(self) -> Hashable:
        """Equal for two matches that would replace, remove and share the same nodes."""
        shared = tuple(map(self.bindings.tensor, self.rule.shared))
        return self.rule, frozenset(self.operations), tuple(self.outputs.values()), shared

    def refusal(self, obstacle: Obstacle) -> Refusal:
        if obstacle.code in GUARD_CODES:
            progress, closeness = "the wiring matches, but a guard fails", 2.0
        else:
            progress, closeness = "the wiring and the guards match, but fusing is not possible", 3.0
        in_scope = self.scope is not None
        return Refusal(
            self.rule.name, self.where, obstacle, progress, closeness, self.operations, in_scope
        )


def decode(
    mapping: search.Mapping, pattern: Pattern, anchor: Anchor, equivalence: Equivalence
) -> Match | None:
    """None if an input is made inside, two outputs are one, or a twin lies outside the scope."""
    rule = pattern.rule
    mapped = {vertex: each for each, vertex in mapping.items() if type(each) is Candidate}
    operations: dict[Node, None] = {}
    tensors: dict[Term, Value] = {}
    values: dict[Term, Any] = {}
    conditions: list[Term] = []
    repeats: list[Pair] = []
    for vertex, candidate in mapped.items():
        tensors.setdefault(vertex.term, candidate.value)
        for node in candidate.nodes:
            operations[node] = None
        if candidate.captures:
            values.update(candidate.captures)
        for edge in pattern.operand_edges[vertex][candidate.side]:
            bound, read = mapped[edge.operand].value, candidate.operands[edge.port]
            if read is not None and read is not bound:
                repeats.append((bound, read))
        if type(vertex) is ChoiceVertex:
            values[vertex.term] = vertex.term.parts[candidate.side]
            conditions += vertex.conditions
    size = len(operations)
    twins = _take_twins(repeats, operations, equivalence) if repeats else []

    inputs = tuple(tensors[variable] for variable in rule.inputs if variable in tensors)
    if any(value.source.node in operations for value in inputs):
        return None
    scope = anchor.scope
    if repeats and scope and not all(node.path.startswith(scope + "/") for node in operations):
        return None
    ends = {o.name: mapped[o.vertex] for o in pattern.outputs if o.vertex in mapped}
    outputs = {o.name: ends[o.name].value.source for o in rule.outputs if o.name in ends}
    if len(set(outputs.values())) < len(set(ends.values())):
        return None
    bindings = Bindings(values, tensors)
    return Match(rule, anchor, bindings, conditions, inputs, outputs, operations, size, twins)


def _take_twins(
    repeats: list[Pair], operations: dict[Node, None], equivalence: Equivalence
) -> list[Pair]:
    """Add to `operations` the nodes that compute a matched op again. Returns the other twins."""
    matched, seen, others = set(operations), set(repeats), []
    queue = list(dict.fromkeys(repeats))
    for first, second in queue:
        if first.source.node not in matched:
            others.append((first, second))
            continue
        operations[second.source.node] = None
        below = [pair for pair in equivalence.operand_pairs(first, second) if pair not in seen]
        seen.update(below)
        queue += below
    return others
