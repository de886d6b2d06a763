"""The memo of searches: where layers repeat, one search is traced and the others replay it."""

from collections.abc import Callable
from typing import Any

from fusedsl.compiling.vertices import Vertex
from fusedsl.ir.dialect import Dialect
from fusedsl.ir.schema import OpSchema
from fusedsl.ir.sizes import Polynomial
from fusedsl.language.rules import Rule
from fusedsl.language.terms import Term
from fusedsl.matching.tracing import MISS, Untraceable, trace

LEAST_SEARCHES = 100
"""Tracing costs as much as some 25 searches, so it takes this many still to come."""
_FIRST_TRACES, _MOST_TRACES = 6, 24
_HITS_PER_TRACE = 25
"""Further traces must be earned, so that a graph without repeats loses little."""
_CONSTANT_TYPES = (Dialect, OpSchema, Polynomial, Rule, Term, Vertex)


class Memo:
    def __init__(self, search: Callable[..., Any]) -> None:
        """`search` may learn of the graph only through its arguments."""
        self._search = search
        self._traces: list[Callable[..., Any]] = []
        """The latest to hit comes first."""
        self._attempts = self._hits = 0

    def replay(self, arguments: tuple[Any, ...], searches_left: int) -> Any:
        """What `search` would give, or MISS."""
        for place, each in enumerate(self._traces):
            if (result := each(*arguments)) is not MISS:
                self._traces.insert(0, self._traces.pop(place))
                self._hits += 1
                return result
        allowed = _FIRST_TRACES + self._hits // _HITS_PER_TRACE
        if searches_left < LEAST_SEARCHES or self._attempts >= allowed:
            return MISS
        self._attempts += 1
        try:
            new = trace(self._search, arguments, _CONSTANT_TYPES)
        except (Untraceable, Exception):  # whatever a proxy cannot do, the plain search can
            return MISS
        self._traces[:] = [new, *self._traces[: _MOST_TRACES - 1]]
        return new(*arguments)
