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

LEAST_SEARCHES = 20
"""A trace costs about as much as this many searches, so at least as many must be left."""
_SEARCHES_PER_TRACE, _MOST_FIRST_TRACES = 40, 8
"""At first, one trace is allowed for so many searches. A graph without repeats thus loses little."""
_HITS_PER_TRACE = 15
"""Each time that traces have saved this many searches, one more is allowed."""
_MOST_TRACES = 24
_CONSTANT_TYPES = (Dialect, OpSchema, Polynomial, Rule, Term, Vertex)


class Memo:
    """The traces of one rule's searches. A search that ends in a refusal is untraceable."""

    def __init__(self, search: Callable[..., Any], count: int) -> None:
        """For `count` calls of `search`, which may learn of the graph only through its arguments."""
        self._search, self._left = search, count
        self._first_traces = min(count // _SEARCHES_PER_TRACE, _MOST_FIRST_TRACES)
        self._traces: list[Callable[..., Any]] = []
        """The latest to hit comes first."""
        self._attempts = self._hits = 0

    def replay(self, *arguments: Any) -> Any:
        """What `search` would give, or MISS."""
        self._left -= 1
        for place, each in enumerate(self._traces):
            if (result := each(*arguments)) is not MISS:
                self._traces.insert(0, self._traces.pop(place))
                self._hits += 1
                return result
        allowed = self._first_traces + self._hits // _HITS_PER_TRACE
        if self._left < LEAST_SEARCHES or self._attempts >= allowed:
            return MISS
        self._attempts += 1
        try:
            new = trace(self._search, arguments, _CONSTANT_TYPES)
        except (Untraceable, Exception):  # whatever a proxy cannot do, the plain search can
            return MISS
        self._traces[:] = [new, *self._traces[: _MOST_TRACES - 1]]
        return new(*arguments)
