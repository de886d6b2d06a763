"""A graph's scopes as a tree, with repeated siblings folded."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fusedsl.analysis.scopes import Scopes


@dataclass(frozen=True, slots=True)
class Branch:
    paths: tuple[str, ...]
    """Siblings whose names differ only in a number, and which hold the same ops."""
    depth: int
    counts: dict[str, int]
    """Of one of them, commonest first."""


def branches(scopes: Scopes, top: str, most_depth: int, inert_ops: set[str]) -> Iterator[Branch]:
    """Depth first. A scope with only `inert_ops`, such as that of a weight, is left out."""
    stack = [Branch((top,), 0, dict(scopes.counts(top).most_common()))]
    while stack:
        branch = stack.pop()
        yield branch
        groups = defaultdict(list)
        for path in (
            sorted(scopes.children[branch.paths[0]], key=_naturally)
            if branch.depth < most_depth
            else ()
        ):
            counts = scopes.counts(path)
            if counts.keys() - inert_ops:
                stem = re.sub(r"[_.]?\d+$", "", path)
                groups[stem, tuple(sorted(counts.items(), key=lambda c: (-c[1], c[0])))].append(
                    path
                )
        found = [
            Branch(tuple(paths), branch.depth + 1, dict(c)) for (_, c), paths in groups.items()
        ]
        stack += reversed(found)


def _naturally(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), path)
