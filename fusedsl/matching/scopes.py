"""Name scopes: their instances, their op counts, and a rule's conditions on them."""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from fusedsl.graph.view import View
from fusedsl.language.rules import Rule, ScopeCondition
from fusedsl.matching.refusals import Code, Refusal

_HOLDS: dict[str, Callable[[int, int], bool]] = {
    **{"==": operator.eq, "!=": operator.ne, "exclude": operator.eq},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    "multiple of": lambda count, number: count > 0 and count % number == 0,
}
_WORDS = {
    **{"==": "", "!=": "any number but ", "<": "fewer than ", "<=": "at most "},
    **{">": "more than ", ">=": "at least ", "multiple of": "a non-zero multiple of "},
}


def enclosing(name: str) -> Iterator[str]:
    """The scopes around a node or scope, innermost first."""
    while name := name.rpartition("/")[0]:
        yield name


class Scopes:
    def __init__(self, view: View) -> None:
        self._view = view
        self._instances: dict[str, list[str]] = {}

    @cached_property
    def _direct(self) -> dict[str, list[str]]:
        """For each scope, the names of the nodes directly in it."""
        direct = defaultdict(list)
        for name, node in self._view.nodes.items():
            if not node.implicit:
                direct[name.rpartition("/")[0]].append(name)
        return direct

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """For each scope, those directly in it. The top is the empty path."""
        children: dict[str, list[str]] = {"": []}
        for path in self._direct:
            child = None
            while path not in children:
                children[path] = [child] if child else []
                child, path = path, path.rpartition("/")[0]
            if child:
                children[path].append(child)
        return children

    def nodes(self, path: str) -> list[str]:
        """The nodes in a scope, nested scopes included."""
        paths = [path]
        for each in paths:
            paths += self.children[each]
        return [name for each in paths for name in self._direct.get(each, ())]

    def counts(self, path: str) -> Counter[str]:
        return Counter(self._view.nodes[name].op for name in self.nodes(path))

    def instances(self, pattern: str) -> list[str]:
        """The scopes whose path ends as `pattern` says."""
        if pattern not in self._instances:
            segments = (_segment(segment) for segment in pattern.split("/"))
            ending = re.compile(f"(?:^|/){'/'.join(segments)}\\Z")
            clue = max(re.split(r"[*/]", pattern), key=len)
            paths = (path for path in self.children if path and clue in path)
            self._instances[pattern] = sorted(filter(ending.search, paths))
        return self._instances[pattern]

    def failures(self, rule: Rule, path: str) -> list[Refusal]:
        """The rule's conditions that this scope does not meet, in written order."""
        counts = self.counts(path) if rule.conditions else Counter()
        found = ((c, sum(counts[op] for op in c.ops)) for c in rule.conditions)
        return [
            self._refusal(rule, path, condition, count)
            for condition, count in found
            if not _HOLDS[condition.comparison](count, condition.number)
        ]

    def _refusal(self, rule: Rule, path: str, condition: ScopeCondition, count: int) -> Refusal:
        ops = " or ".join(condition.ops)
        code, culprit = Code.SCOPE_COUNT, ""
        if condition.comparison == "exclude":
            nodes = self._view.nodes
            culprit = min(name for name in self.nodes(path) if nodes[name].op in condition.ops)
            code, reason = Code.SCOPE_EXCLUDE, f"the rule excludes {ops}, and {culprit} is one"
        else:
            wanted = f"{_WORDS[condition.comparison]}{condition.number}"
            reason = f"the scope holds {count} {ops}, and the rule wants {wanted}"
        return Refusal(rule.name, path, code, reason, frozenset(), culprit, condition.span, True)


def _segment(glob: str) -> str:
    first, *rest = map(re.escape, glob.split("*"))
    # All but the last star take the shortest fit and keep it, so matching cannot blow up.
    stars = [f"(?>[^/]*?{piece})" for piece in rest[:-1]] + [f"[^/]*{piece}" for piece in rest[-1:]]
    return first + "".join(stars) + r"(?:_\d+)?"
