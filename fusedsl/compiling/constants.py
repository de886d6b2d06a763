"""Matching literals and captures against constants and attribute values."""

import math
from collections.abc import Sequence
from typing import Any

from fusedsl.ir.facts import Shape
from fusedsl.ir.graph import Value
from fusedsl.ir.numbers import FLOATS, INTEGERS, converted
from fusedsl.language.terms import Blank, Choice, Literal, Term, Variable, is_list

Captures = tuple[tuple[Term, Any], ...]
TOLERANCE = 1e-4
_CAPTURED = {"int": int, "float": float, "bool": bool, "string": str}


def match_constant(term: Term, constant: Value, used_as: str | None = None) -> Captures | None:
    """What `term` captures from a constant, or None if it does not match.

    A number is rounded to the dtype `used_as`, or else to the constant's own.
    """
    dtype, shape = constant.stated
    if dtype is None or shape is None or not _could_have(term, dtype, shape):
        return None
    elements = constant.node.elements
    return (
        None if elements is None else match_value(term, nested(elements, shape), used_as or dtype)
    )


def _could_have(term: Term, dtype: str, shape: Shape) -> bool:
    """Asked before the values are read, so that weights are not decoded in vain."""
    if is_list(term):
        inner = (_could_have(part, dtype, shape[1:]) for part in term.parts)
        return shape[:1] == (len(term.parts),) and all(inner) and bool(term.parts or not shape[1:])
    if term.type in ("ints", "floats"):
        return len(shape) == 1 and dtype in (INTEGERS if term.type == "ints" else FLOATS)
    if isinstance(term, Choice):
        return any(_could_have(option, dtype, shape) for option in term.parts)
    return not shape


def nested(elements: Sequence[Any], shape: tuple[Any, ...]) -> Any:
    """A constant as a rule would write it: a scalar, or tuples within tuples."""
    if len(shape) < 2:
        return tuple(elements) if shape else elements[0]
    step = math.prod(shape[1:])
    return tuple(nested(elements[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0]))


def match_value(term: Term, value: Any, dtype: str) -> Captures | None:
    """`dtype` is the precision in which `value` was stored, if it is a float."""
    if isinstance(term, Literal):
        return () if _equals(term, value, dtype) else None
    if isinstance(term, Variable):
        element = _CAPTURED.get(term.type.removesuffix("s"))
        if term.type.endswith("s"):
            fits = type(value) is tuple and all(type(each) is element for each in value)
        else:
            fits = type(value) is element
        return ((term, value),) if fits else None
    if isinstance(term, Blank):
        return ()
    if isinstance(term, Choice):
        tried = (match_value(option, value, dtype) for option in term.parts)
        return next((captures for captures in tried if captures is not None), None)
    if not is_list(term) or type(value) is not tuple or len(value) != len(term.parts):
        return None
    captures: Captures = ()
    for part, element_value in zip(term.parts, value, strict=True):
        found = match_value(part, element_value, dtype)
        if found is None:
            return None
        captures += found
    return captures


def _equals(literal: Literal, value: Any, dtype: str) -> bool:
    wanted = literal.value
    if type(value) is float and literal.type in ("int", "float"):
        if value == wanted or value == converted(wanted, dtype):
            return True
        close = abs(value - wanted) <= TOLERANCE * abs(wanted)
        return literal.approximate and math.isfinite(wanted) and bool(close)
    return bool(value == wanted) and (type(value) is bool) == (type(wanted) is bool)
