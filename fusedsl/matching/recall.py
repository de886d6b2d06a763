"""Remembering searches, since models repeat the same layers.

A search only looks at a few nodes near its starting point. If the nodes near another starting
point look the same in all that the search saw, it would go the same way, so its mappings are reused
under the new names. Guards are still evaluated afresh.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import count, islice, starmap

from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.language.terms import (
    Choice,
    Formula,
    Guarded,
    Operation,
    Output,
    Reference,
    Term,
    Variable,
    reachable,
)
from fusedsl.matching.constants import could_have
from fusedsl.matching.formulas import Bindings
from fusedsl.matching.match import Match, first_passing
from fusedsl.matching.refusals import Refusal
from fusedsl.matching.search import Exhausted, Search
from fusedsl.matching.ways import Goal

MOST_MEMORIES = 48
_MOST_MAPPINGS = 16
_SMALL_SEARCH = 500


class _Sight(IntEnum):
    """How closely the search looked at a node."""

    OP = 0
    SHAPE = 1  # of a constant
    VALUES = 2
    WIRING = 3  # its operands and attributes


@dataclass(frozen=True, slots=True)
class _Memory:
    names: Sequence[str]
    """The starting node, and then the operands of each opened node in turn, repeats included."""
    firsts: Sequence[int]
    """For each of those, where it first stands."""
    opened: Sequence[tuple[int, Hashable]]
    """The nodes whose wiring was seen, and their looks."""
    glimpsed: Sequence[tuple[int, str, bool, _Sight, Hashable]]
    """The rest: the op, whether it is opaque, and what else was seen."""
    in_scope: Sequence[bool]
    compared: Mapping[tuple[Tensor, Tensor], bool]
    mappings: Sequence[Match]


class Recall:
    def __init__(self, search: Search) -> None:
        self._search, self._view = search, search.view
        self._memories: dict[Hashable, list[_Memory]] = {}
        self._attempts = MOST_MEMORIES * _is_memorable(search.G2, search.view)

    def best(self, start: Goal, scope: str | None, *, more_follow: bool) -> Match | Refusal | None:
        """What `Search.best` gives."""
        prefix = scope + "/" if scope else ""
        view, (term, (name, port)) = self._view, start
        below = [t and view.nodes[t[0]].op for t in view.nodes[name].inputs[:2]]
        memories = self._memories.setdefault((term, port, *below), [])
        for memory in memories:
            names = self._recognise(memory, name, prefix)
            if names is None:
                continue
            if not (memory.mappings or memory.compared):
                return None
            new = dict(zip(memory.names, names, strict=True))
            pairs = (((new[a], i), (new[b], j)) for (a, i), (b, j) in memory.compared)
            if [*starmap(self._search.equivalence.same, pairs)] == [*memory.compared.values()]:
                return first_passing(_renamed(each, new, scope) for each in memory.mappings)
        if more_follow and self._attempts:
            self._attempts -= 1
            if fresh := self._memorise(start, scope, prefix):
                memories.append(fresh)
                return first_passing(fresh.mappings)
        return self._search.best(start, scope)

    def _recognise(self, memory: _Memory, first: str, prefix: str) -> list[str] | None:
        view, nodes, names = self._view, self._view.nodes, [first]
        for index, wanted in memory.opened:
            look, operands = view.look(names[index])
            if look != wanted:
                return None
            names += operands
        for index, op, opaque, sight, detail in memory.glimpsed:
            node = nodes[names[index]]
            if node.op != op or node.opaque != opaque:
                return None
            if detail is not None and _detail(node, sight, view) != detail:
                return None
        is_alike = _firsts(names) == memory.firsts and _in_scope(names, prefix) == memory.in_scope
        return names if is_alike else None

    def _memorise(self, start: Goal, scope: str | None, prefix: str) -> _Memory | None:
        search, view = self._search, self._view
        try:
            found = search.mappings(start, scope, budget=_SMALL_SEARCH)
            ranked = [(search.rank(), search.current()) for _ in islice(found, _MOST_MAPPINGS + 1)]
        except Exhausted:
            return None
        if len(ranked) > _MOST_MAPPINGS or search.has_strayed:
            return None
        sights = _sights(search.ways.goals_tried(), view)
        names, opened, glimpsed = [start[1][0]], [], []
        seen: set[str] = set()
        for index, name in enumerate(names):
            node, sight = view.nodes[name], sights.get(name, _Sight.OP)
            if name in seen:
                continue
            seen.add(name)
            if sight is _Sight.WIRING or (name, 0) in view.behind:
                look, operands = view.look(name)
                opened.append((index, look))
                names += operands
            else:
                glimpsed.append((index, node.op, node.opaque, sight, _detail(node, sight, view)))
        mappings = [_slim(match) for _, match in sorted(ranked, key=lambda e: e[0]) if match]
        in_scope = _in_scope(names, prefix)
        return _Memory(names, _firsts(names), opened, glimpsed, in_scope, search.compared, mappings)


def _firsts(names: Sequence[str]) -> list[int]:
    places: dict[str, int] = {}
    return list(map(places.setdefault, names, count()))


def _in_scope(names: Sequence[str], prefix: str) -> list[bool]:
    return [name.startswith(prefix) for name in names] if prefix else []


def _is_memorable(terms: Iterable[Term], view: View) -> bool:
    """Whether `View.settings` holds all that the pattern asks about attributes."""
    operations = [term for term in terms if isinstance(term, Operation)]
    named = (
        (view.schemas.get(op), key) for t in operations for op in t.ops for key in t.attributes
    )
    derived = (s.attributes[key].derived for s, key in named if s and key in s.attributes)
    return not any(term.declared for term in operations) and not any(derived)


def _sights(goals: Iterable[Goal], view: View) -> dict[str, _Sight]:
    sights: dict[str, _Sight] = {}
    for term, tensor in goals:
        name = view.source(tensor)[0]
        if isinstance(term, Operation):
            links = [name]
            for _ in range(len(term.parts) - 1 if term.is_chain else 1):
                opened = [link for link in links if view.nodes[link].op in term.ops]
                sights.update(dict.fromkeys(opened, _Sight.WIRING))
                links = [view.source(t)[0] for link in opened for t in view.nodes[link].inputs if t]
        elif not isinstance(term, Choice | Guarded | Output | Reference) and view.is_constant(name):
            is_read = could_have(term, *view.constant_facts(name))
            sight = _Sight.VALUES if is_read else _Sight.SHAPE
            sights[name] = max(sight, sights.get(name, sight))
    return sights


def _detail(node: Node, sight: _Sight, view: View) -> Hashable:
    """Values are compared by their text, which tells -0.0 from 0.0."""
    if sight is _Sight.OP:
        return (node.name, 0) in view.behind if view.roles[node.op] is Role.IDENTITY else None
    facts = view.constant_facts(node.name)
    return facts if sight is _Sight.SHAPE else (facts, repr(view.values(node.name)))


def _slim(match: Match) -> Match:
    """Without the places of the vertices that no guard or replacement asks about."""
    old, rule = match.bindings, match.rule
    guards = [c for term in old.tensors if isinstance(term, Guarded) for c in term.conditions]
    formulas = reachable([*guards, *rule.guards, *(output.built for output in rule.outputs)])
    asked = {part for term in formulas if isinstance(term, Formula) for part in term.parts}
    tensors = {
        k: v for k, v in old.tensors.items() if k in asked or isinstance(k, Variable | Guarded)
    }
    return replace(match, bindings=replace(old, tensors=tensors))


def _renamed(match: Match, names: dict[str, str], scope: str | None) -> Match:
    def tensor(old: Tensor) -> Tensor:
        return names[old[0]], old[1]

    old = match.bindings
    tensors = {term: (names[name], port) for term, (name, port) in old.tensors.items()}
    return Match(
        match.rule,
        scope,
        Bindings(old.view, old.values, tensors),
        tuple(map(tensor, match.inputs)),
        {name: tensor(each) for name, each in match.outputs.items()},
        frozenset(map(names.__getitem__, match.operations)),
        frozenset(map(names.__getitem__, match.extras)),
    )
