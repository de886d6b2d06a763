"""Evaluating guards and computed values, in a logic where a fact may be unknown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusedsl.analysis.calls import is_in_loop
from fusedsl.analysis.periods import period
from fusedsl.analysis.uses import is_only_measured
from fusedsl.ir.facts import is_static
from fusedsl.ir.graph import Value
from fusedsl.ir.knowledge import Sizes
from fusedsl.ir.sizes import Polynomial
from fusedsl.language.terms import (
    TENSOR,
    Blank,
    Choice,
    Conditional,
    Formula,
    Literal,
    Reference,
    Term,
    Variable,
)
from fusedsl.language.types import TESTS
from fusedsl.matching.operators import apply, apply_to_sizes
from fusedsl.matching.values import Unknown, as_unknown, first_unknown, show, with_sizes


class PlaceTest(NamedTuple):
    """A question about where a tensor stands in its graph."""

    test: Callable[[Value], bool]
    phrase: str


PLACES = {
    "in_loop": PlaceTest(is_in_loop, "in a loop"),
    "only_measured": PlaceTest(is_only_measured, "only read for its shape"),
}
_PLAIN_FACTS = {"shape", "rank", "dtype", *PLACES}


@dataclass(eq=False, slots=True)
class Bindings:
    """What the names of a rule or an op's body stand for."""

    values: dict[Term, Any]
    """Of captures, sizes and attributes; for a choice, the option that was taken."""
    tensors: Mapping[Term, Value]
    # A pattern may use its parameter twice, so without these the work could double at each call.
    _quick: dict[Term, Any] = field(default_factory=dict, init=False)
    _thorough: dict[Term, Any] = field(default_factory=dict, init=False)

    def bind(self, name: Term, value: Any) -> None:
        self.values[name] = value
        self._quick.clear()
        self._thorough.clear()

    def evaluate_sizes(self, term: Term, *, thorough: bool) -> Any:
        """Like `evaluate`, but a symbolic size is a value like any other."""
        value = with_sizes(self._value(term, self._thorough if thorough else self._quick))
        return first_unknown(value) or value

    def evaluate(self, term: Term) -> Any:
        """A value, or an Unknown."""
        value = self.evaluate_partly(term)
        return first_unknown(value) or value

    def evaluate_partly(self, term: Term) -> Any:
        """A value or an Unknown, or a list that holds some of each.

        Slow inference is only used when the answer hangs on a fact that the quick one lacks.
        """
        value = self._value(term, self._quick)
        unknown = first_unknown(value)
        return self._value(term, self._thorough) if unknown and unknown.tensor else value

    def tensor(self, term: Term) -> Value | None:
        """The value that a name stands for, if it has one."""
        while type(term) is Conditional or type(term) is Reference:
            taken = type(term) is Reference or self.evaluate(term.parts[1])
            if type(taken) is Unknown:
                return None
            term = term.parts[0 if taken else 2]
        return self.tensors.get(term)

    def _value(self, term: Term, memo: dict[Term, Any]) -> Any:
        if type(term) is Literal:
            return term.value
        if term in memo:
            return memo[term]
        if type(term) is Formula:
            value = self._formula(term, memo)
        elif type(term) is Conditional:
            value = self._value(term.parts[1], memo)
            if type(value) is not Unknown:
                value = self._value(term.parts[0 if value else 2], memo)
        elif term not in self.values:
            value = _unbound(term)
        elif type(term) is Choice:
            value = self._value(self.values[term], memo)
        else:
            value = as_unknown(self.values[term])
        memo[term] = value
        return value

    def _formula(self, term: Formula, memo: dict[Term, Any]) -> Any:
        name = term.operator
        if name in _PLAIN_FACTS:
            return self._fact(name, term.parts[0], thorough=memo is self._thorough)
        if name == "period":
            return self._period(term, memo)
        if name in TESTS:
            (subject,) = term.parts
            if subject.type == TENSOR or type(subject) is Blank:
                return self.tensor(subject) is not None
            if name == "given":
                return subject in self.values or not isinstance(subject, Variable | Choice)
            answer = self.evaluate(subject)
            if name == "known":
                return type(answer) is not Unknown
            return answer is True if name == "proved" else answer is not False
        if name in ("and", "or"):
            settles = name == "or"
            left = self._value(term.parts[0], memo)
            right = left if left is settles else self._value(term.parts[1], memo)
            return right if right is settles or type(left) is not Unknown else left
        values = [self._value(part, memo) for part in term.parts]
        kinds = [*map(type, values)]
        unknown = values[kinds.index(Unknown)] if Unknown in kinds else None
        try:
            if unknown is None or name == "list":
                return apply(name, values)
            return apply_to_sizes(name, values, unknown)
        except (ArithmeticError, IndexError, TypeError) as error:
            cause = "is out of range" if isinstance(error, IndexError) else "cannot be computed"
            if isinstance(error, OverflowError):
                return Unknown(f"`{term.span.text}` is too large")
            reason = f"`{term.span.text}` {cause}, from {', '.join(map(show, values))}"
            return Unknown(reason)

    def _period(self, term: Formula, memo: dict[Term, Any]) -> Any:
        shape = self._fact("shape", term.parts[0], thorough=False)
        axis, tensor = self._value(term.parts[1], memo), self.tensor(term.parts[0])
        if type(shape) is Unknown or type(axis) is Unknown or tensor is None:
            return shape if type(shape) is Unknown else axis
        if not -len(shape) <= axis < len(shape):
            return Unknown(f"`{term.span.text}` is out of range")
        if type(shape[axis]) is Unknown:
            return shape[axis].passed_on()
        return period(tensor, axis % len(shape))

    def _fact(self, name: str, subject: Term, *, thorough: bool) -> Any:
        tensor = self.tensor(subject)
        if tensor is None:
            return _unbound(subject)
        if name in PLACES:
            return PLACES[name].test(tensor)
        if name == "dtype":
            return tensor.dtype or Unknown("dtype", tensor, is_fact=True)
        shape = sizes_of(tensor, thorough=thorough and (name == "shape" or tensor.sizes is None))
        if shape is None:
            return Unknown(name, tensor, is_fact=True)
        if name == "rank":
            return len(shape)
        return tuple(
            Unknown(f"size of axis {axis}", tensor, size, is_fact=True)
            if type(size) is Polynomial
            else size
            for axis, size in enumerate(shape)
        )


def sizes_of(tensor: Value, *, thorough: bool) -> Sizes | None:
    if thorough and not is_static(tensor.shape):
        return tensor.node.body.inference.thorough_sizes(tensor.original)
    return tensor.sizes


def _unbound(term: Term) -> Unknown:
    name = term.name if isinstance(term, Variable) else term.span.text
    return Unknown(f"`{name}` has no value in this match")
