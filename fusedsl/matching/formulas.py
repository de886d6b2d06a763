"""Evaluating guards and computed values, in a logic where a fact may be unknown."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Facts, Tensor
from fusedsl.graph.view import View
from fusedsl.language.terms import (
    TENSOR,
    Blank,
    Choice,
    Conditional,
    Formula,
    Literal,
    Term,
    Variable,
)

_LONGEST_LIST = 100_000


@dataclass(frozen=True, slots=True)
class Unknown:
    reason: str
    tensor: Tensor | None = None
    """The tensor of which more would have to be known."""


@dataclass(frozen=True, slots=True)
class Bindings:
    """What the names of a rule or an op's body stand for."""

    view: View
    values: Mapping[Term, Any]
    """Of captures and attributes; for a choice, the option that was taken."""
    tensors: Mapping[Term, Tensor]
    stated: Callable[[Term], Facts | None] = lambda term: None
    """The facts of a term that has been built, and so is not in the graph."""

    def evaluate(self, term: Term) -> Any:
        """A value, or an Unknown. Costly inference is only tried when the answer hangs on it."""
        if type(term) is Literal:
            return term.value
        key = self._key(term)
        if key in self.view.memo:
            return self.view.memo[key]
        while True:
            value = self._value(term)
            unknown = first_unknown(value)
            if unknown is None:
                if key is not None:
                    self.view.memo[self._key(term)] = value
                return value
            inference = self.view.inference
            if not (unknown.tensor and inference and inference.dig(unknown.tensor)):
                return unknown

    def _key(self, term: Term) -> tuple[Any, ...] | None:
        """All that a formula's value depends on, since layers ask the same things again and again."""
        view = self.view
        leaves = view.memo.get(term) or view.memo.setdefault(term, _leaves(term))
        key: list[Any] = [term]
        for leaf, fact in leaves:
            if fact == "value":
                key.append(repr(self.values[leaf]) if leaf in self.values else None)
            elif fact == "other":
                return None
            elif (tensor := self.tensors.get(leaf)) is not None:
                key.append(view.facts(tensor) if fact == "shape" else (view.dtype(tensor),))
            elif self.stated(leaf):
                return None
            else:
                key.append(None)
        return tuple(key)

    def explain(self, unknown: Unknown) -> str:
        inference = self.view.inference
        advice = inference.advice(unknown.tensor) if unknown.tensor and inference else ""
        return f"{unknown.reason} ({advice})" if advice else unknown.reason

    def _value(self, term: Term) -> Any:
        if type(term) is Literal:
            return term.value
        if type(term) is Formula:
            return self._formula(term.operator, term)
        if type(term) is Conditional:
            condition = self._value(term.parts[1])
            if type(condition) is Unknown:
                return condition
            return self._value(term.parts[0 if condition else 2])
        if term not in self.values:
            return _unbound(term)
        return self._value(self.values[term]) if type(term) is Choice else self.values[term]

    def _formula(self, name: str, term: Term) -> Any:
        if name in ("shape", "rank", "dtype"):
            return self._fact(name, term.parts[0])
        if name == "known":
            (subject,) = term.parts
            if subject.type == TENSOR or type(subject) is Blank:
                return subject in self.tensors or self.stated(subject) is not None
            return first_unknown(self._value(subject)) is None
        if name in ("and", "or"):
            settles = name == "or"
            left = self._value(term.parts[0])
            right = left if left is settles else self._value(term.parts[1])
            return right if right is settles or type(left) is not Unknown else left
        values = [self._value(part) for part in term.parts]
        if name == "list":
            return tuple(values)
        for value in values:
            if type(value) is Unknown:
                return value
        try:
            return _apply(name, values)
        except (ArithmeticError, IndexError, TypeError) as error:
            cause = "is out of range" if isinstance(error, IndexError) else "cannot be computed"
            return Unknown(f"`{term.span.text}` {cause}, from {', '.join(map(show, values))}")

    def _fact(self, name: str, subject: Term) -> Any:
        view, tensor = self.view, self.tensors.get(subject)
        if tensor is not None:
            fact = view.dtype(tensor) if name == "dtype" else view.facts(tensor).shape
        elif stated := self.stated(subject):
            fact = stated.dtype if name == "dtype" else stated.shape
        else:
            return _unbound(subject)
        if fact is not None and (name != "shape" or None not in fact):
            return len(fact) if name == "rank" else fact
        called = view.tensor_name(tensor) if tensor else f"`{subject.span.text}`"
        if fact is None:
            return Unknown(f"the {name} of {called} is not known", tensor)
        return tuple(
            Unknown(f"the size of axis {axis} of {called} is not known", tensor)
            if size is None
            else size
            for axis, size in enumerate(fact)
        )


def _leaves(formula: Term) -> list[tuple[Term, str]]:
    """What a formula reads: the value of a name, or the shape or dtype of a tensor."""
    leaves: dict[tuple[Term, str], None] = {}
    for term in postorder([formula], lambda t: t.parts if _is_computed(t) else ()):
        if isinstance(term, Formula) and not _is_computed(term):
            leaves[term.parts[0], "dtype" if term.operator in ("dtype", "known") else "shape"] = (
                None
            )
        elif not isinstance(term, Formula | Conditional | Literal):
            leaves[term, "value" if isinstance(term, Variable) else "other"] = None
    return list(leaves)


def _is_computed(term: Term) -> bool:
    """Whether a term's value follows from the values of its parts."""
    if not isinstance(term, Formula):
        return isinstance(term, Conditional)
    asks_tensor = term.operator == "known" and (
        term.parts[0].type == TENSOR or type(term.parts[0]) is Blank
    )
    return term.operator not in ("shape", "rank", "dtype") and not asks_tensor


def _unbound(term: Term) -> Unknown:
    name = term.name if isinstance(term, Variable) else term.span.text
    return Unknown(f"`{name}` has no value in this match")


def first_unknown(value: Any) -> Unknown | None:
    if type(value) is tuple:
        return next(filter(None, map(first_unknown, value)), None)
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
    **{"+": operator.add, "-": operator.sub, "*": _times, "/": operator.truediv},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"//": operator.floordiv, "%": _remainder, "neg": operator.neg, "not": operator.not_},
    **{"len": len, "range": _range, "index": operator.getitem, "==": _equal},
    "slice": lambda values, start, stop: values[start:stop],
    "in": lambda value, options: _unless(True, [_equal(value, option) for option in options]),
}
_OPPOSITES = {"!=": "==", "not in": "in"}


def _apply(name: str, values: Sequence[Any]) -> Any:
    result = _FUNCTIONS[_OPPOSITES.get(name, name)](*values)
    if type(result) is int and result.bit_length() > 64:
        raise OverflowError
    if type(result) is tuple and len(result) > _LONGEST_LIST:
        raise OverflowError
    return not result if name in _OPPOSITES and type(result) is bool else result


def conjuncts(terms: Sequence[Term]) -> Iterator[Term]:
    for term in terms:
        if isinstance(term, Formula) and term.operator == "and":
            yield from conjuncts(term.parts)
        else:
            yield term


def show(value: Any) -> str:
    """A value as a rule would write it."""
    if isinstance(value, tuple):
        return f"[{', '.join([*map(show, value[:8]), *['...'] * (len(value) > 8)])}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        text = f"{value:.7g}"
        return text + ".0" if text.lstrip("-").isdigit() else text
    if isinstance(value, bytes):
        return "a value that rules cannot write"
    return "?" if value is None or isinstance(value, Unknown) else str(value)
