"""A complete match: the real nodes behind a mapping, and whether its guards hold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.view import View
from fusedsl.language.rules import Rule
from fusedsl.language.terms import (
    TENSOR,
    Choice,
    Formula,
    Guarded,
    Output,
    Reference,
    Term,
    Variable,
)
from fusedsl.matching.formulas import Bindings, Unknown, conjuncts, first_unknown, show
from fusedsl.matching.refusals import GUARD_CODES, Code, Refusal, Refused
from fusedsl.matching.ways import Way

_PASSING = (Choice, Guarded, Reference)
"""Vertices that hand their tensor on to another."""


class Step(NamedTuple):
    term: Term
    tensor: Tensor
    way: Way | None
    """None where a name was met again, at another tensor with the same value."""


@dataclass(frozen=True, slots=True)
class Match:
    rule: Rule
    scope: str | None
    bindings: Bindings
    inputs: tuple[Tensor, ...]
    outputs: Mapping[str, Tensor]
    operations: frozenset[str]
    extras: frozenset[str]
    """Constants, Identity nodes, and whatever computes an input a second time."""

    @property
    def where(self) -> str:
        return self.scope or next(iter(self.outputs.values()))[0]

    def refusal(self, cause: Refused) -> Refusal:
        guarded = cause.code in GUARD_CODES
        return Refusal(
            *(self.rule.name, self.where, cause.code, cause.reason, self.operations),
            *(cause.node, cause.span, self.scope is not None, 2.0 if guarded else 3.0),
        )


def assemble(
    rule: Rule,
    scope: str | None,
    steps: Sequence[Step],
    view: View,
    equivalence: Equivalence,
) -> Match | None:
    """None if an input is made inside, two outputs are one, or a repeat lies outside the scope."""
    operations: set[str] = set()
    extras: set[str] = set()
    tensors: dict[Term, Tensor] = {}
    values: dict[Term, Any] = {}
    again = []
    for term, tensor, way in steps:
        if way is None:
            again.append((term, tensor))
            continue
        tensors.setdefault(term, tensor)
        kind = type(term)
        if kind is Choice:
            values[term] = way.goals[0][0]
        if kind in _PASSING or (kind is Variable and term.type == TENSOR):
            continue
        if way.nodes:
            operations.update(way.nodes)
            extras.update(_identities_between(way.nodes, view) if way.nodes[1:] else ())
        elif kind is not Output:
            extras.add(view.source(tensor)[0])
        values.update(way.captures)
        if tensor in view.behind:
            extras.update(view.identities(tensor))
    repeats = [pair for term, tensor in again for pair in equivalence.twins(tensors[term], tensor)]
    for first, second in repeats:
        name = view.source(second)[0]
        extras.update(view.identities(second))
        if name != view.source(first)[0]:
            (operations if view.source(first)[0] in operations else extras).add(name)

    inputs = tuple(tensors[variable] for variable in rule.inputs if variable in tensors)
    if any(view.source(tensor)[0] in operations for tensor in inputs):
        return None
    if repeats and scope and not all(name.startswith(scope + "/") for name in operations):
        return None
    outputs = {
        o.name: view.source(tensors[o.matched]) for o in rule.outputs if o.matched in tensors
    }
    if len(set(outputs.values())) < len({o.matched for o in rule.outputs if o.name in outputs}):
        return None
    bindings = Bindings(view, values, tensors)
    return Match(
        rule,
        scope,
        bindings,
        inputs,
        outputs,
        frozenset(operations),
        frozenset(extras - operations),
    )


def _identities_between(chain: Sequence[str], view: View) -> Iterator[str]:
    for name in chain:
        for tensor in view.nodes[name].inputs:
            if tensor and view.source(tensor)[0] in chain:
                yield from view.identities(tensor)


def failed_guard(match: Match) -> tuple[int, Term, Any] | None:
    """The first guard that does not hold: how many came before it, the guard, and its value."""
    bindings = match.bindings
    of_patterns = [c for term in bindings.tensors if type(term) is Guarded for c in term.conditions]
    key = match.rule, *of_patterns
    memo = bindings.view.memo
    guards = memo.get(key) or memo.setdefault(key, [*conjuncts([*of_patterns, *match.rule.guards])])
    for index, guard in enumerate(guards):
        value = bindings.evaluate(guard)
        if value is not True:
            return index, guard, value
    return None


def first_passing(matches: Iterable[Match]) -> Match | Refusal | None:
    """The first match whose guards hold, or else why the one that got furthest fails."""
    nearest: tuple[int, Match, Term, Any] | None = None
    for match in matches:
        failure = failed_guard(match)
        if failure is None:
            return match
        if nearest is None or failure[0] > nearest[0]:
            nearest = failure[0], match, *failure[1:]
    return nearest and _explain_guard(*nearest[1:])


def _explain_guard(match: Match, guard: Term, value: Any) -> Refusal:
    bindings = match.bindings
    if isinstance(value, Unknown) and value.tensor:
        reason = f"cannot tell whether `{guard.span.text}`: {bindings.explain(value)}"
        return match.refusal(Refused(Code.UNKNOWN_FACT, reason, value.tensor[0], guard.span))
    findings = dict(_findings(guard, bindings))
    details = ", ".join(findings) or (value.reason if isinstance(value, Unknown) else "")
    reason = f"`{guard.span.text}` does not hold" + (f": {details}" if details else "")
    culprit = next(filter(None, findings.values()), "")
    return match.refusal(Refused(Code.GUARD, reason, culprit, guard.span))


def _findings(term: Term, bindings: Bindings) -> Iterator[tuple[str, str]]:
    """What the guard was given, in the model's names, each with the node that it is about."""
    view = bindings.view
    if isinstance(term, Formula) and term.operator in ("shape", "rank", "dtype"):
        if tensor := bindings.tensors.get(term.parts[0]):
            dtype, shape = view.facts(tensor)
            fact = {"shape": shape, "rank": shape and len(shape), "dtype": dtype}[term.operator]
            fact = 0 if fact == () and term.operator == "rank" else fact
            yield f"{view.tensor_name(tensor)} has {term.operator} {show(fact)}", tensor[0]
    elif isinstance(term, Variable):
        value, tensor = bindings.values.get(term), bindings.tensors.get(term)
        if value is not None and not first_unknown(value):
            origin = view.source(tensor)[0] if tensor else ""
            yield f"{term.name} is {show(value)}" + f" (from {origin})" * bool(origin), origin
    elif term.type != TENSOR:
        for part in term.parts:
            yield from _findings(part, bindings)
