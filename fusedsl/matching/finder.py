"""Running rules over one graph: scopes, starting points, and the search."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.view import View
from fusedsl.language.rules import Rule
from fusedsl.matching import anchors
from fusedsl.matching.match import Match
from fusedsl.matching.pattern import Pattern, compile_pattern, needed_ops
from fusedsl.matching.recall import Recall
from fusedsl.matching.refusals import Code, Refusal
from fusedsl.matching.scopes import Scopes, enclosing
from fusedsl.matching.search import Search
from fusedsl.matching.ways import Goal

if TYPE_CHECKING:
    from fusedsl.matching.misses import Miss

_MOST_EXPLAINED = 12
_MOST_STARTS = 40
"""Tried in one scope to say how its wiring differs."""


class Finder:
    """One rule, compiled when a graph first has the ops that it needs."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.needed = needed_ops(rule)

    @cached_property
    def pattern(self) -> Pattern:
        return compile_pattern(self.rule)

    def find(self, view: View, scopes: Scopes, same: Equivalence) -> Iterator[Match | Refusal]:
        """Matches, and refusals where the wiring matches but a guard does not hold."""
        rule = self.rule
        if not all(any(op in view.by_op for op in ops) for ops in self.needed):
            return
        instances = set(scopes.instances(rule.scope)) if rule.scope else None
        if instances is not None and not instances:
            return
        starts: dict[str | None, list[Goal]] = defaultdict(list)
        for output in self.pattern.roots:
            for tensor in anchors.candidates(output.matched, view, {}):
                around = (
                    filter(instances.__contains__, enclosing(tensor[0])) if instances else [None]
                )
                for scope in around:
                    starts[scope].append((output.matched, tensor))
        search, seen = Recall(Search(view, self.pattern, same)), set()
        left = sum(map(len, starts.values()))
        # Where scopes of one name nest, a match belongs to the innermost.
        for scope, goals in sorted(starts.items(), key=lambda entry: -len(entry[0] or "")):
            if scope is not None and scopes.failures(rule, scope):
                continue
            for goal in goals:
                left -= 1
                found = search.best(goal, scope, more_follow=left > 0)
                if isinstance(found, Refusal):
                    yield found
                elif found and found.operations not in seen:
                    seen.add(found.operations)
                    yield found

    def refuse_scope(self, path: str, view: View, scopes: Scopes, same: Equivalence) -> Refusal:
        """Why the rule has no match in a scope that it names: its first condition that fails."""
        names, failures = scopes.nodes(path), scopes.failures(self.rule, path)
        # Looking for the nearest miss is slow, so of many scopes with the same ops only a few get it.
        earlier = view.memo.setdefault((self.rule, frozenset(scopes.counts(path).items())), [])
        miss = None
        if len(earlier) < (1 if failures else _MOST_EXPLAINED):
            miss = self._nearest(names, path, view, same)
            earlier.append((len(miss.nodes) - miss.faults) / len(names) if miss else 0.0)
        if failures:
            return replace(failures[0], closeness=earlier[-1] - len(failures) / len(names))
        reason = "the wiring is not the rule's"
        refusal = Refusal(
            self.rule.name, path, Code.WIRING, reason, in_scope=True, closeness=earlier[-1]
        )
        if miss is None or miss.difference is None:
            return refusal
        _, span, _, node, _ = miss.difference
        reason = f"the wiring differs: {miss.difference}"
        return replace(refusal, reason=reason, nodes=miss.nodes, culprit=node, span=span)

    def _nearest(
        self, names: Sequence[str], path: str, view: View, same: Equivalence
    ) -> "Miss | None":
        from fusedsl.matching.misses import NearSearch

        search, root = NearSearch(view, self.pattern, same), self.pattern.roots[0].matched
        misses = (search.nearest((root, end), path) for end in _ends(names, path, view))
        return max(filter(None, misses), key=lambda miss: miss.matched - miss.faults, default=None)


def _ends(names: Sequence[str], path: str, view: View) -> list[tuple[str, int]]:
    """The last few ops of a scope: where a rule's output is likely to be."""
    inside = path + "/"
    ends = [
        name
        for name in sorted(names)
        if not view.is_constant(name)
        and not (view.readers[name] and all(r.name.startswith(inside) for r in view.readers[name]))
    ]
    level = ends = list(dict.fromkeys(view.source((name, 0))[0] for name in ends))
    for _ in range(2):
        sources = (view.source(t)[0] for name in level for t in view.nodes[name].inputs if t)
        level = [name for name in sources if name.startswith(inside) and not view.is_constant(name)]
        ends = ends + level
    return [(name, 0) for name in dict.fromkeys(ends)][:_MOST_STARTS]
