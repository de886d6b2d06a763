"""Near misses: the same search, allowed to overlook differences and asked to report them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.view import View
from fusedsl.language.terms import Choice, Operation, Term
from fusedsl.matching.differences import Difference, Fault, describe
from fusedsl.matching.leniency import LenientWays, exchanged
from fusedsl.matching.match import Step
from fusedsl.matching.pattern import Pattern, operands
from fusedsl.matching.search import Exhausted, Search
from fusedsl.matching.ways import Goal, Way

_EFFORT = 400
"""Branches tried from one starting point. The likeliest come first."""
_MOST_SUSPECTS = 80
_WIDTH = 6
_DEPTH = 50


@dataclass(frozen=True, slots=True)
class Miss:
    root: Tensor
    nodes: frozenset[str]
    """The ops that did match."""
    matched: int
    wanted: int
    """Both count the pattern's ops."""
    faults: int
    difference: Difference | None
    """None if the wiring matches."""

    @property
    def closeness(self) -> float:
        return self.matched / (self.wanted + self.faults)


class _Attempt(NamedTuple):
    merit: float
    faults: int
    steps: tuple[Step, ...]


class NearSearch(Search):
    def __init__(self, view: View, pattern: Pattern, equivalence: Equivalence) -> None:
        super().__init__(view, pattern, equivalence)
        self.ways: LenientWays = LenientWays(view)
        self._size: dict[Term, int] = {}
        """The ops under each vertex, counted as a tree: what giving up there costs."""
        for term in postorder((output.matched for output in pattern.outputs), operands):
            below = [self._size.get(part, 0) for part in operands(term)]
            own = isinstance(term, Operation) + sum(below)
            self._size[term] = min(below) if isinstance(term, Choice) else own

    def nearest(self, root: Goal, scope: str | None) -> Miss | None:
        """The closest fit with this output at this tensor.

        Most misses that matter have one cause, so each suspect node is excused in turn, with the
        search exact elsewhere. Only if none is to blame alone does it guess its way through.
        """
        self._ranked: dict[tuple[Goal, bool], list[tuple[float, Way]]] = {}
        self._open: set[tuple[Goal, bool]] = set()
        self._best: _Attempt | None = None
        self._guessing, self.ways.dead_ends = False, {}
        self._try(root, scope, "", most_faults=0)
        if self._best is None:
            suspects = self.ways.suspects()[:_MOST_SUSPECTS]
            for most_faults in (1, 3):
                for suspect in ("", *suspects) if self._best is None else ():
                    self._try(root, scope, suspect, most_faults)
        if self._best is None:
            self._guessing = True
            self._try(root, scope, "", most_faults=len(self.G2))
        return self._best and self._report(root, self._best)

    def _try(self, root: Goal, scope: str | None, suspect: str, most_faults: int) -> None:
        self.ways.suspect, self._most_faults = suspect, most_faults
        with suppress(Exhausted):
            for _ in self.mappings(root, scope, _EFFORT):
                faults = self._faults()
                merit = _matched(self.steps) - 1.5 * faults
                if self._best is None or merit > self._best.merit:
                    self._best = _Attempt(merit, faults, tuple(self.steps))
                    self._most_faults = faults
                if not faults:
                    break

    def semantic_feasibility(self, G1_node: object, G2_node: object) -> bool:
        return self._faults() <= self._most_faults

    def overlook(self, term: Term, tensor: Tensor) -> bool:
        self.steps.append(Step(term, tensor, Way(fault=Fault.CONFLICT)))
        return self._faults() <= self._most_faults

    def options(self, goal: Goal) -> Sequence[Way]:
        ways = self.ways.viable(goal)
        if not ways and self._guessing:
            ranked = self._rank_ways(goal, True, 0)
            return [way for cost, way in ranked[:_WIDTH] if cost <= 2 * ranked[0][0] + 1]
        if (
            isinstance(goal[0], Operation)
            and len(ways) == 1
            and self._most_faults
            and not self.ways.suspect
        ):
            # Operands that fit either way round may still be exchanged; only their names tell.
            return [*ways, *(w for w in exchanged(ways[0]) if all(map(self.ways.viable, w.goals)))]
        return ways

    def _places(self, term: Term) -> Iterator[Tensor]:
        """Only places that fit: a further output that is missing is reported as such."""
        fitting = [t for t in super()._places(term) if self.ways.viable((term, t))]
        optional = any(o.matched is term and o.optional for o in self.pattern.outputs)
        return iter(fitting if fitting or optional else list(super()._places(term))[:_WIDTH])

    def _faults(self) -> int:
        return sum(1 for step in self.steps if step.way and step.way.fault)

    def _rank_ways(self, goal: Goal, may_err: bool, depth: int) -> list[tuple[float, Way]]:
        """Ways that fit badly, cheapest first. Looking ahead allows one wrong op on each path."""
        key = goal, may_err
        if key not in self._ranked:
            term, tensor = goal
            ranked = self._ranked[key] = [(1.5 + self._size[term], Way(fault=Fault.DIFFERS))]
            ways = self.ways.local(term, tensor)
            costs = []
            for way in [*ways, *(self.ways.doubtful(term, tensor, ways) if may_err else ())]:
                below = (self._cost(g, may_err and not way.fault, depth + 1) for g in way.goals)
                costs.append((sum(below) + bool(way.fault), way))
            if ways:
                ranked.clear()
            ranked += costs
            ranked.sort(key=lambda entry: entry[0])
        return self._ranked[key]

    def _cost(self, goal: Goal, may_err: bool, depth: int) -> float:
        if depth > _DEPTH or self.ways.viable(goal):
            return 0
        if (goal, may_err) in self._open:
            return 0  # round a loop
        self._open.add((goal, may_err))
        cost = self._rank_ways(goal, may_err, depth)[0][0]
        self._open.remove((goal, may_err))
        return cost

    def _report(self, root: Goal, attempt: _Attempt) -> Miss:
        faulty = [step for step in attempt.steps if step.way and step.way.fault]
        seen = {step.term for step in attempt.steps}
        lost = postorder(
            (step.term for step in faulty),
            lambda t: (p for p in operands(t)[: 1 if type(t) is Choice else None] if p not in seen),
        )
        wanted = sum(map(_op_count, seen.union(lost)))
        nodes = frozenset(name for step in attempt.steps if step.way for name in step.way.nodes)
        # One changed node can upset names further on; those are its consequences.
        faulty.sort(key=lambda step: bool(step.way and step.way.fault is Fault.CONFLICT))
        difference = (
            None
            if not faulty
            else describe(faulty[0], attempt.steps, self.ways, self.pattern.rule, self.equivalence)
        )
        return Miss(root[1], nodes, _matched(attempt.steps), wanted, attempt.faults, difference)


def _op_count(term: Term) -> int:
    if not isinstance(term, Operation):
        return 0
    return len(term.parts) - 1 if term.is_chain else 1


def _matched(steps: Sequence[Step]) -> int:
    taken = (step for step in steps if step.way and step.way.nodes)
    return sum(_op_count(s.term) - bool(s.way and s.way.fault is Fault.LINK) for s in taken)
