"""Why a rule has no match in a scope that it names."""

from collections.abc import Hashable, Sequence

from fusedsl.diagnosing.misses import NearMiss, NearSearch
from fusedsl.ir.graph import Node
from fusedsl.matching.anchors import Anchors
from fusedsl.matching.counts import failed_conditions
from fusedsl.matching.finder import CompiledRule
from fusedsl.matching.match import Anchor
from fusedsl.matching.refusals import Code, Obstacle, Refusal

_MOST_EXPLAINED = 12
"""Of scopes with the same ops. Looking for the nearest miss is slow."""
_MOST_STARTS = 40


class ScopeExplainer:
    """Serves one body, as it was before any fusion."""

    def __init__(self, anchors: Anchors) -> None:
        self._anchors, self._scopes = anchors, anchors.snapshot.scopes
        self._shares: dict[Hashable, list[float]] = {}
        """For each rule and mix of ops, the share that matched in each such scope so far."""

    def refusal(self, compiled: CompiledRule, path: str) -> Refusal:
        """The rule's first condition that fails, or else where the wiring differs."""
        rule, nodes = compiled.rule, self._scopes.nodes(path)
        failures = failed_conditions(rule, path, self._scopes)
        shares = self._shares.setdefault((rule, frozenset(self._scopes.counts(path).items())), [])
        miss = None
        if len(shares) < (1 if failures else _MOST_EXPLAINED):
            miss = self._nearest(compiled, nodes, path)
            shares.append((len(miss.nodes) - miss.faults) / len(nodes) if miss else 0.0)
        if failures:
            progress = "the scope's name matches, but not its counts"
            closeness = shares[-1] - len(failures) / len(nodes)
            return Refusal(rule.name, path, failures[0], progress, closeness, in_scope=True)
        progress = "the scope's counts hold"
        if miss is None or miss.difference is None:
            obstacle = Obstacle(Code.WIRING, "the wiring is not the rule's")
            return Refusal(rule.name, path, obstacle, progress, shares[-1], in_scope=True)
        reason, node, span = miss.difference.reason, miss.difference.node, miss.difference.span
        obstacle = Obstacle(Code.WIRING, f"the wiring differs: {reason}", node, span)
        if miss.nodes:
            progress += f", and {len(miss.nodes)} of its ops match"
        return Refusal(rule.name, path, obstacle, progress, shares[-1], miss.nodes, in_scope=True)

    def _nearest(self, compiled: CompiledRule, nodes: Sequence[Node], path: str) -> NearMiss | None:
        search, root = NearSearch(compiled.pattern, self._anchors), compiled.pattern.roots[0].vertex
        misses = (search.nearest(Anchor(root, end.result, path)) for end in _ends(nodes))
        return max(filter(None, misses), key=lambda miss: miss.matched - miss.faults, default=None)


def _ends(nodes: Sequence[Node]) -> list[Node]:
    """The last few ops of a scope: where a rule's output is likely to be."""
    inside = {node for node in nodes if not node.is_constant}
    last = [node for node in inside if not inside.issuperset(node.readers) or not any(node.readers)]
    last.sort(key=lambda node: node.name)
    level = ends = list(dict.fromkeys(node.result.source.node for node in last))
    for _ in range(2):
        sources = (value.source.node for node in level for value in node.operands)
        level = [node for node in sources if node in inside]
        ends = ends + level
    return list(dict.fromkeys(ends))[:_MOST_STARTS]
