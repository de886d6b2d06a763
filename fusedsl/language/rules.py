"""Checked rules, ready for the engine."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fusedsl.ir.schema import OpSchema
from fusedsl.language.source import Span
from fusedsl.language.terms import Op, Term, Variable


class ScopeCondition(NamedTuple):
    """A `count`, or one op of an `exclude`."""

    span: Span
    ops: tuple[str, ...]
    comparison: str
    number: int
    only_if: str | None = None
    """The op that a scope must hold for the condition to apply."""


class RuleOutput(NamedTuple):
    name: str
    optional: bool
    matched: Term
    built: Term


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Rule:
    name: str
    span: Span
    dialect: str
    network: str | None
    scope: str | None
    conditions: tuple[ScopeCondition, ...]
    inputs: tuple[Variable, ...]
    weights: tuple[Variable, ...]
    """Those of the inputs that must be constants."""
    outputs: tuple[RuleOutput, ...]
    guards: tuple[Term, ...]
    shared: tuple[Term, ...]
    """Labels whose nodes, with all that they need, may stay for readers outside the match."""
    labels: Mapping[Term, str]
    op: str
    """The name of the op that the rule is there to build."""
    declared_ops: tuple[Op, ...]
    """Those that it matches or builds."""

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


@dataclass(frozen=True, slots=True)
class RuleSet:
    """Checked rules, sorted by name. It never changes, so models and threads can share one."""

    _rules: tuple[Rule, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.name for rule in self._rules))

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)


def declared_schemas(rules: Iterable[Rule]) -> dict[str, OpSchema]:
    return {op.schema.key: op.schema for rule in rules for op in rule.declared_ops}
