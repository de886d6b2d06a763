"""Evaluating guards and computed values, in a logic where a fact may be unknown."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fusedsl.ir.graph import Value
from fusedsl.ir.knowledge import static_part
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

_LONGEST_LIST = 100_000
_MOST_ELEMENTS = 1 << 21


@dataclass(frozen=True, slots=True)
class Unknown:
    reason: str
    tensor: Value | None = None
    """The tensor of which more would have to be known."""

    def explained(self) -> str:
        tensor = self.tensor
        advice = tensor.node.body.inference.advice(tensor.original) if tensor else ""
        return f"{self.reason} ({advice})" if advice else self.reason


class Bindings:
    """What the names of a rule or an op's body stand for."""

    __slots__ = ("_quick", "_thorough", "tensors", "values")

    def __init__(self, values: Mapping[Term, Any], tensors: Mapping[Term, Value]) -> None:
        self.values = values
        """Of captures and attributes; for a choice, the option that was taken."""
        self.tensors = tensors
        # A pattern may use its parameter twice, so without these the work could double at each call.
        self._quick: dict[Term, Any] = {}
        self._thorough: dict[Term, Any] = {}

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
            value = self.values[term]
        memo[term] = value
        return value

    def _formula(self, term: Formula, memo: dict[Term, Any]) -> Any:
        name = term.operator
        if name in ("shape", "rank", "dtype"):
            return self._fact(name, term.parts[0], thorough=memo is self._thorough)
        if name == "known":
            (subject,) = term.parts
            if subject.type == TENSOR or type(subject) is Blank:
                return self.tensor(subject) is not None
            return type(self.evaluate(subject)) is not Unknown
        if name in ("and", "or"):
            settles = name == "or"
            left = self._value(term.parts[0], memo)
            right = left if left is settles else self._value(term.parts[1], memo)
            return right if right is settles or type(left) is not Unknown else left
        values = [self._value(part, memo) for part in term.parts]
        for value in values:
            if type(value) is Unknown and name != "list":
                return value
        try:
            return _apply(name, values)
        except (ArithmeticError, IndexError, TypeError) as error:
            cause = "is out of range" if isinstance(error, IndexError) else "cannot be computed"
            if isinstance(error, OverflowError):
                return Unknown(f"`{term.span.text}` is too large")
            reason = f"`{term.span.text}` {cause}, from {', '.join(map(show, values))}"
            return Unknown(reason)

    def _fact(self, name: str, subject: Term, *, thorough: bool) -> Any:
        tensor = self.tensor(subject)
        if tensor is None:
            return _unbound(subject)
        if name == "dtype":
            return tensor.dtype or Unknown(f"the dtype of {tensor.label} is not known", tensor)
        shape = tensor.shape
        if thorough and (shape is None or (name == "shape" and None in shape)):
            shape = static_part(tensor.node.body.inference.thorough_sizes(tensor.original))
        if shape is None:
            return Unknown(f"the {name} of {tensor.label} is not known", tensor)
        if name == "rank":
            return len(shape)
        return tuple(
            Unknown(f"the size of axis {axis} of {tensor.label} is not known", tensor)
            if size is None
            else size
            for axis, size in enumerate(shape)
        )


def _unbound(term: Term) -> Unknown:
    name = term.name if isinstance(term, Variable) else term.span.text
    return Unknown(f"`{name}` has no value in this match")


def first_unknown(value: Any) -> Unknown | None:
    if type(value) is tuple:
        for element in value:
            if unknown := first_unknown(element):
                return unknown
        return None
    return value if type(value) is Unknown else None


def _equal(a: Any, b: Any) -> bool | Unknown:
    if type(a) is tuple and type(b) is tuple:
        if len(a) != len(b):
            return False
        return _unless(False, [_equal(x, y) for x, y in zip(a, b, strict=True)])
    return first_unknown(a) or first_unknown(b) or bool(a == b)


def _unless(decisive: bool, answers: Sequence[bool | Unknown]) -> bool | Unknown:
    """`decisive` if any answer is; otherwise unknown if any is; otherwise the opposite."""
    return decisive if decisive in answers else first_unknown(tuple(answers)) or not decisive


def _remainder(value: Any, divisor: Any) -> Any:
    if type(value) is tuple:
        return first_unknown(value) or tuple(each % divisor for each in value)
    return value % divisor


def _times(value: Any, factor: Any) -> Any:
    if type(value) is tuple and len(value) * factor > _LONGEST_LIST:
        raise OverflowError
    return value * factor


def _range(start: int, stop: int) -> tuple[int, ...]:
    if stop - start > _LONGEST_LIST:
        raise OverflowError
    return tuple(range(start, stop))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _times,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": _remainder,
    "neg": operator.neg,
    "==": _equal,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
    "in": lambda value, options: _unless(True, [_equal(value, option) for option in options]),
    "len": len,
    "list": lambda *elements: elements,
    "range": _range,
    "index": operator.getitem,
    "slice": lambda values, start, stop: values[start:stop],
}
_OPPOSITES = {"!=": "==", "not in": "in"}


def _size(value: tuple[Any, ...], known: dict[int, int]) -> int:
    """The elements at all depths. A list may hold one other many times, which is counted once."""
    if id(value) not in known:
        known[id(value)] = (
            sum(_size(each, known) if type(each) is tuple else 1 for each in value) + 1
        )
    return known[id(value)]


def _apply(name: str, values: Sequence[Any]) -> Any:
    result = _FUNCTIONS[_OPPOSITES.get(name, name)](*values)
    if type(result) is int and result.bit_length() > 64:
        raise OverflowError
    if type(result) is tuple and (
        len(result) > _LONGEST_LIST or _size(result, {}) > _MOST_ELEMENTS
    ):
        raise OverflowError
    return not result if name in _OPPOSITES and type(result) is bool else result


def show(value: Any) -> str:
    """A value as a rule would write it."""
    if isinstance(value, tuple):
        more = ", ..." if len(value) > 8 else ""
        return f"[{', '.join(map(show, value[:8]))}{more}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        text = f"{value:.7g}"
        return text + ".0" if text.lstrip("-").isdigit() else text
    if isinstance(value, bytes):
        return "a value that rules cannot write"
    return "?" if value is None or isinstance(value, Unknown) else str(value)
