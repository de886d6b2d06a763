"""The search: networkx's VF2 matcher, with candidates that follow ports and a light state.

networkx drives the backtracking. What differs from its stock matcher:

- A candidate is a pattern vertex, a tensor and a way to lay one on the other, so choices,
  operand orders and chain groupings are tried in place, never expanded into separate graphs.
- Taking a candidate also takes every pair that it forces, so the search only branches where the
  graph is really ambiguous.
- Two vertices may share a stateless node, and one vertex may cover two nodes that compute the
  same value. That is a monomorphism into the graph with equal values shared or repeated at will.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

from networkx.algorithms.isomorphism import DiGraphMatcher

from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.language.terms import TENSOR, Choice, Formula, Literal, Operation, Term, Variable
from fusedsl.matching import anchors
from fusedsl.matching.match import Match, Step, assemble, failed_guard, first_passing
from fusedsl.matching.pattern import Pattern, is_input
from fusedsl.matching.refusals import Code, Refusal
from fusedsl.matching.ways import Goal, Way, Ways

BUDGET = 20_000
"""Branches tried from one starting point."""
_BUDGET_TO_IMPROVE = 2_000
"""Further branches, once there is a match, in search of one with earlier alternatives."""
_MOST_FAILURES = 200
"""Matches that are kept to say which guard failed."""
_DEEPEST = 300
"""Open branches. networkx recurses for each."""

_FINISH, _ABSENT = object(), object()


class Exhausted(Exception):
    """The search has used up its budget."""


class _State:
    """Takes a candidate, and remembers how to take it back. networkx makes one for each branch."""

    def __init__(self, search: "Search", candidate: Any = None, vertex: Any = None) -> None:
        self._search = search
        self._before = len(search.bound), len(search.steps), search.undecided
        if candidate is not None:
            search.depth += 1
            search.alive = search.take(candidate, vertex)

    def restore(self) -> None:
        search = self._search
        bound, steps, search.undecided = self._before
        while len(search.bound) > bound:
            search.bound.popitem()
        del search.steps[steps:]
        search.core_1.clear()
        search.depth -= 1


class Search(DiGraphMatcher):
    def __init__(self, view: View, pattern: Pattern, equivalence: Equivalence) -> None:
        # The base class would copy the host's node set and raise the recursion limit.
        self.G1: Any = view
        self.G2: Any = pattern.graph
        self.view, self.pattern, self.equivalence = view, pattern, equivalence
        self.ways = Ways(view)

    def initialize(self) -> None:
        self.core_1: dict[Any, Any] = {}
        """Filled, for every vertex, when a mapping is complete: that is how networkx knows."""
        self.bound: dict[Any, Any] = {}
        """Vertices to tensors, and captures, decisions and claims. Undone from its end."""
        self.steps: list[Step] = []
        self.undecided: tuple[Goal, ...] = (self.root,)
        self.alive, self.depth = True, 0
        self.state: Any = _State(self)

    def mappings(self, root: Goal, scope: str | None, budget: int = BUDGET) -> Iterator[Any]:
        """Every way to lay the pattern on the graph with this output at this tensor."""
        self.root, self.scope, self.fuel = root, scope, budget
        self.has_strayed = False
        """Whether it has looked at more than the operands that the pattern leads to."""
        self.compared: dict[tuple[Tensor, Tensor], bool] = {}
        """For each two tensors that one name has met, whether they hold the same value."""
        self.ways.start(scope + "/" if scope else "")
        return iter(self.subgraph_monomorphisms_iter() if self.options(root) else ())

    def best(self, root: Goal, scope: str | None) -> Match | Refusal | None:
        """The match with the earliest alternatives that passes its guards, or why none does."""
        found: tuple[list[int], Match] | None = None
        failed: list[tuple[list[int], Match]] = []
        try:
            for _ in self.mappings(root, scope):
                rank = self.rank()
                match = None if found and rank >= found[0] else self.current()
                if match and failed_guard(match):
                    failed += [(rank, match)] * (len(failed) < _MOST_FAILURES)
                elif match:
                    found, self.fuel = (rank, match), min(self.fuel, _BUDGET_TO_IMPROVE)
                    if not any(rank):
                        break
        except Exhausted:
            if found is None:
                name, where = self.pattern.rule.name, scope or root[1][0]
                reason = f"gave up at {root[1][0]}: the pattern fits there in too many ways"
                return Refusal(name, where, Code.BUDGET, reason, in_scope=scope is not None)
        failed.sort(key=lambda entry: entry[0])
        return found[1] if found else first_passing(match for _, match in failed)

    def current(self) -> Match | None:
        return assemble(self.pattern.rule, self.scope, self.steps, self.view, self.equivalence)

    def rank(self) -> list[int]:
        absent = [int(output.matched not in self.bound) for output in self.pattern.outputs]
        return absent + [self.bound.get(decision, 0) for decision in self.pattern.decisions]

    def options(self, goal: Goal) -> Sequence[Way]:
        return self.ways.viable(goal)

    def overlook(self, term: Term, tensor: Tensor) -> bool:
        """Whether to go on although a name would stand for two things. Only near misses do."""
        return False

    # networkx's hooks

    def candidate_pairs_iter(self) -> Generator[tuple[Any, Any], None, None]:
        if not self.alive:
            return
        if self.undecided:
            term, tensor = self.undecided[0]
            yield from (((tensor, way), term) for way in self.options((term, tensor)))
            return
        for output in self.pattern.outputs:
            if output.matched not in self.bound and (_ABSENT, output.matched) not in self.bound:
                yield from (((t, None), output.matched) for t in self._places(output.matched))
                if output.optional:
                    yield _ABSENT, output.matched
                return
        yield _FINISH, None

    def syntactic_feasibility(self, G1_node: Any, G2_node: Any) -> bool:
        """Candidates follow the edges, so all that is left to check is the budget."""
        self.fuel -= 1
        if self.fuel < 0 or self.depth > _DEEPEST:
            raise Exhausted
        return True

    def semantic_feasibility(self, G1_node: Any, G2_node: Any) -> bool:
        """Ops, attributes and constants were checked when the candidate was made."""
        return True

    # The state

    def _places(self, term: Term) -> Iterator[Tensor]:
        """Where a further output may be: next to what is matched, or to a repeat of that."""
        view, self.has_strayed = self.view, True
        near = {step.term: step.tensor for step in self.steps if not _is_constant(step.term)}
        tried = anchors.candidates(term, view, near)
        yield from (tensor for tensor in tried if self.options((term, tensor)))
        unique = {
            vertex: tensor
            for vertex, tensor in near.items()
            if is_input(vertex)
            or not view.is_pure(view.nodes[view.source(tensor)[0]])
            or view.role(view.source(tensor)[0]) is Role.MERGE
        }
        further = sorted(set(anchors.candidates(term, view, unique)).difference(tried))
        yield from (tensor for tensor in further if self.options((term, tensor)))

    def take(self, candidate: Any, vertex: Any) -> bool:
        """Add a candidate and all that it forces. False if that leads to a contradiction."""
        if candidate is _FINISH:
            self.core_1.update(dict.fromkeys(self.G2))
            return True
        if candidate is _ABSENT:
            self.bound[_ABSENT, vertex] = True
            return True
        tensor, way = candidate
        view, bound, agenda = self.view, self.bound, [(vertex, tensor)]
        undecided = list(self.undecided)
        if way is not None:
            del undecided[0]
            agenda = list(way.goals)
            if not self._commit(vertex, tensor, way):
                return False
        for goal in agenda:
            term, tensor = goal
            earlier = bound.get(term)
            if earlier is not None and not _is_constant(term):
                if earlier == tensor:
                    continue
                is_same = self.equivalence.same(earlier, tensor)
                if view.source(earlier) != view.source(tensor):
                    self.compared[earlier, tensor] = is_same
                    self.has_strayed |= is_same and not view.is_constant(view.source(tensor)[0])
                if is_same:
                    self.steps.append(Step(term, tensor, None))
                elif not self.overlook(term, tensor):
                    return False
                continue
            ways = self.options(goal)
            if len(ways) > 1:
                bound.setdefault(term, tensor)
                undecided.append(goal)
            elif ways and self._commit(term, tensor, ways[0]):
                agenda += ways[0].goals
            else:
                return False
        self.undecided = tuple(undecided)
        return True

    def _commit(self, term: Term, tensor: Tensor, way: Way) -> bool:
        bound = self.bound
        bound.setdefault(term, tensor)
        self.steps.append(Step(term, tensor, way))
        if type(term) is Choice:
            return bool(bound.setdefault(term.decision, way.side) == way.side)
        for variable, value in way.captures:
            if bound.setdefault((variable,), value) != value and not self.overlook(
                variable, tensor
            ):
                return False
        if type(term) is Operation and not term.pure and way.nodes:
            # A stateful node is a value of its own, so two vertices cannot share it.
            return bound.setdefault(way.nodes[0], term) is term or self.overlook(term, tensor)
        return True


def _is_constant(term: Term) -> bool:
    """Such a vertex is matched anew at each use, and may differ in dtype from one to the next."""
    kind = type(term)
    return kind is Literal or kind is Formula or (kind is Variable and term.type != TENSOR)
