"""Evaluating guards and computed values, in a logic where a fact may be unknown."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusedsl.analysis.calls import is_in_loop
from fusedsl.analysis.periods import period
from fusedsl.analysis.uses import is_only_measured
from fusedsl.ir.facts import is_static
from fusedsl.ir.graph import Value
from fusedsl.ir.knowledge import Sizes
from fusedsl.ir.sizes import Polynomial, Size, are_equal, is_less, product, symbols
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

_LONGEST_LIST = 100_000
_MOST_ELEMENTS = 1 << 21


class Place(NamedTuple):
    """A question about where a tensor stands in its graph."""

    test: Callable[[Value], bool]
    phrase: str


PLACES = {
    "in_loop": Place(is_in_loop, "in a loop"),
    "only_measured": Place(is_only_measured, "only read for its shape"),
}
_PLAIN_FACTS = {"shape", "rank", "dtype", *PLACES}


@dataclass(frozen=True, slots=True)
class Unknown:
    words: str
    tensor: Value | None = None
    """The tensor of which more would have to be known."""
    size: Polynomial | None = None
    """Set if it is a size that can still be computed with, and compared."""
    is_fact: bool = False
    """Whether `words` only name a fact of the tensor. Most reasons are never shown."""

    @property
    def reason(self) -> str:
        if self.is_fact and self.tensor:
            return f"the {self.words} of {self.tensor.label} is not known"
        return self.words

    def passed_on(self) -> "Unknown":
        """For a result that hangs on this value, and is not this value."""
        return Unknown(self.words, self.tensor, None, self.is_fact)

    def explained(self) -> str:
        tensor = self.tensor
        advice = tensor.node.body.inference.advice(tensor.original) if tensor else ""
        return f"{self.reason} ({advice})" if advice else self.reason


@dataclass(frozen=True, slots=True)
class Full:
    """A tensor that holds one number everywhere."""

    sizes: tuple[Any, ...]
    element: float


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
            value = _as_unknown(self.values[term])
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
                return _apply(name, values)
            return _apply_to_sizes(name, values, unknown)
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


def _as_unknown(value: Any) -> Any:
    if type(value) is not Polynomial:
        return value
    return Unknown(f"the size {value} is not known", next(symbols(value)).tensor, value)


def with_sizes(value: Any) -> Any:
    """With each symbolic size in place of the Unknown that carries it."""
    if type(value) is tuple:
        return tuple(map(with_sizes, value))
    return value.size or value if type(value) is Unknown else value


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
    unknown = first_unknown(a) or first_unknown(b)
    if unknown is None:
        return bool(a == b)
    a, b = with_sizes(a), with_sizes(b)
    answer = are_equal(a, b) if isinstance(a, Size) and isinstance(b, Size) else None
    return unknown.passed_on() if answer is None else answer


def _unless(decisive: bool, answers: Sequence[bool | Unknown]) -> bool | Unknown:
    """`decisive` if any answer is; otherwise unknown if any is; otherwise the opposite."""
    return decisive if decisive in answers else first_unknown(tuple(answers)) or not decisive


def _remainder(value: Any, divisor: Any) -> Any:
    if type(value) is tuple:
        unknown = first_unknown(value)
        return unknown.passed_on() if unknown else tuple(each % divisor for each in value)
    return value % divisor


def _times(value: Any, factor: Any) -> Any:
    if type(value) is tuple and len(value) * factor > _LONGEST_LIST:
        raise OverflowError
    return value * factor


def _range(start: int, stop: int) -> tuple[int, ...]:
    if stop - start > _LONGEST_LIST:
        raise OverflowError
    return tuple(range(start, stop))


def _index(values: tuple[Any, ...], index: Any) -> Any:
    if type(index) is tuple:
        unknown = first_unknown(index)
        return unknown.passed_on() if unknown else tuple(values[each] for each in index)
    return values[index]


def _product(values: tuple[Any, ...]) -> Any:
    sizes = with_sizes(values)
    return first_unknown(sizes) or _as_unknown(product(sizes))


def _reduced(sizes: tuple[Any, ...], axes: tuple[Any, ...]) -> Any:
    """The shape that a reduction which keeps its axes gives."""
    gone = {range(len(sizes))[axis] for axis in axes}
    return tuple(1 if axis in gone else size for axis, size in enumerate(sizes))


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
    "product": _product,
    "reduced": _reduced,
    "full": Full,
    "index": _index,
    "slice": lambda values, start, stop: values[start:stop],
}
_OPPOSITES = {"!=": "==", "not in": "in"}


def _apply_to_sizes(name: str, values: Sequence[Any], unknown: Unknown) -> Any:
    """Where an operand is unknown. A result that hangs on it is unknown for the same reason."""
    if name in ("==", "in", *_OPPOSITES) and all(type(v) is not Unknown or v.size for v in values):
        return _apply(name, values)
    sizes = with_sizes(tuple(values))
    if name not in _ON_SIZES or not all(isinstance(size, Size) for size in sizes):
        return unknown.passed_on()
    result = _ON_SIZES[name](*sizes)
    if result is None or type(result) is Polynomial:
        return Unknown(unknown.words, unknown.tensor, result, unknown.is_fact)
    return result


_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{sign: _FUNCTIONS[sign] for sign in ("+", "-", "*", "//", "%", "neg")},
    "<": is_less,
    "<=": lambda a, b: is_less(a, b + 1),
    ">": lambda a, b: is_less(b, a),
    ">=": lambda a, b: is_less(b, a + 1),
}


def _size(value: tuple[Any, ...], known: dict[int, int]) -> int:
    """The elements at all depths. A list may hold one other many times, which is counted once."""
    if id(value) not in known:
        known[id(value)] = (
            sum(_size(each, known) if type(each) is tuple else 1 for each in value) + 1
        )
    return known[id(value)]


def _is_too_large(value: tuple[Any, ...]) -> bool:
    if len(value) > _LONGEST_LIST:
        return True
    return tuple in map(type, value) and _size(value, {}) > _MOST_ELEMENTS


def _apply(name: str, values: Sequence[Any]) -> Any:
    result = _FUNCTIONS[_OPPOSITES.get(name, name)](*values)
    if type(result) is int and result.bit_length() > 64:
        raise OverflowError
    if type(result) is tuple and _is_too_large(result):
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
    if isinstance(value, Unknown) and value.size:
        return show(value.size)
    if isinstance(value, Polynomial):
        return str(value) if "shape(" not in str(value) else "?"
    return "?" if value is None or isinstance(value, Unknown) else str(value)
