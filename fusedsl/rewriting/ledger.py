"""The record of one graph's rounds, from which the report keeps what is worth telling."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fusedsl.graph.numbers import shortest
from fusedsl.graph.protocol import Edit, Tensor
from fusedsl.graph.view import View
from fusedsl.matching.refusals import GUARD_CODES, Refusal
from fusedsl.rewriting.plan import Plan
from fusedsl.rewriting.results import Fusion


@dataclass(frozen=True, slots=True)
class Done:
    fusion: Fusion
    edit: Edit
    plan: Plan | None
    """Kept only on request: it holds on to the graph as it was."""


class Ledger:
    def __init__(self, label: str | None, original: View | None) -> None:
        """With `original`, the graph before fusing, the plans are kept too."""
        self.label = label
        self.done: list[Done] = []
        self.original = original
        self._refusals: dict[tuple[str, str], Refusal] = {}
        self._fused: set[tuple[str, str]] = set()
        self._fused_scopes: set[str] = set()
        self._taken: dict[str, str] = {}
        """For each node that a fusion took, the op that it became part of."""

    def refuse(self, refusals: Iterable[Refusal]) -> None:
        """The first reason stands: later rounds see a graph that the user does not know."""
        for refusal in sorted(refusals, key=lambda refusal: -refusal.closeness):
            self._refusals.setdefault((refusal.rule, refusal.where), refusal)

    def record(self, plan: Plan, edit: Edit, view: View) -> None:
        match, node = plan.match, plan.main
        new = {added.name for added in plan.nodes} - {name for name, _ in edit.outputs}

        def name(tensor: Tensor | None) -> str:
            if tensor is None:
                return ""
            return f"{tensor[0]}:{tensor[1]}" if tensor[0] in new else view.tensor_name(tensor)

        known = node.schema.attributes
        fusion = Fusion(
            *(match.rule.name, node.schema.name, node.name, self.label, match.scope),
            inputs=tuple(map(name, node.inputs)),
            outputs=tuple(map(name, edit.outputs)),
            attrs={
                k: _tidy(node.attributes[k])
                for k in known
                if k in node.attributes and not known[k].derived
            },
            replaced=tuple(name for name in edit.removed if not view.nodes[name].implicit),
        )
        self.done.append(Done(fusion, edit, plan if self.original else None))
        self._fused.add((match.rule.name, match.where))
        self._taken.update(dict.fromkeys(match.operations, match.rule.op))
        if match.scope:
            self._fused_scopes.add(match.scope)

    def has_fused(self, scope: str) -> bool:
        return scope in self._fused_scopes

    def has_taken(self, name: str) -> bool:
        return name in self._taken

    def refusals(self, *, everything: bool = False) -> Iterator[Refusal]:
        """Those that still matter. A scope keeps only the rule that came closest."""
        scopes: set[str] = set()
        by_size = sorted(self._refusals.values(), key=lambda refusal: len(refusal.nodes))
        largest = {(node, r.code): r.nodes for r in by_size for node in r.nodes}

        def is_part(refusal: Refusal) -> bool:
            """Of a larger match that was refused for the same kind of reason."""
            return any(refusal.nodes < largest[node, refusal.code] for node in refusal.nodes)

        unsafe = {r.where for r in self._refusals.values() if r.code not in GUARD_CODES}
        for refusal in sorted(
            self._refusals.values(), key=lambda r: (r.where, -r.closeness, r.rule)
        ):
            if everything:
                yield from [refusal] * ((refusal.rule, refusal.where) not in self._fused)
            elif refusal.in_scope:
                if refusal.where not in scopes and not self.has_fused(refusal.where):
                    scopes.add(refusal.where)
                    yield refusal
            elif refusal.code in GUARD_CODES:
                # No news where another rule has fused those nodes, or came closer to it.
                taken = sum(map(self.has_taken, refusal.nodes))
                if 2 * taken <= len(refusal.nodes) and refusal.where not in unsafe:
                    yield refusal
            elif (refusal.rule, refusal.where) not in self._fused and not is_part(refusal):
                yield refusal


def _tidy(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_tidy, value))
    return shortest(value, "float32") if type(value) is float else value
