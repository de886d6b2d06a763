"""Matching literals and captures against constants and attribute values."""

import math
from typing import Any

from fusedsl.graph.numbers import FLOATS, INTEGERS, converted
from fusedsl.graph.protocol import Shape, Tensor
from fusedsl.graph.view import View
from fusedsl.language.terms import Blank, Choice, Literal, Term, Variable, is_list

Captures = tuple[tuple[Term, Any], ...]
TOLERANCE = 1e-4
_CAPTURED = {"int": int, "float": float, "bool": bool, "string": str}


def match_constant(term: Term, tensor: Tensor, view: View) -> Captures | None:
    """What `term` captures from the constant `tensor`, or None if it does not match."""
    name = tensor[0]
    if tensor[1] or not view.is_constant(name):
        return None
    dtype, shape = view.constant_facts(name)
    if dtype is None or not could_have(term, dtype, shape):
        return None
    values = view.values(name)
    if values is None:
        return None
    return match_value(term, nested(tuple(values), shape) if shape else values[0], dtype)


def could_have(term: Term, dtype: str | None, shape: Shape | None) -> bool:
    """Asked before the values are read, so that weights are not decoded in vain."""
    if shape is None:
        return False
    if is_list(term):
        inner = (could_have(part, dtype, shape[1:]) for part in term.parts)
        return shape[:1] == (len(term.parts),) and all(inner) and bool(term.parts or not shape[1:])
    if term.type in ("ints", "floats"):
        return len(shape) == 1 and dtype in (INTEGERS if term.type == "ints" else FLOATS)
    if isinstance(term, Choice):
        return any(could_have(option, dtype, shape) for option in term.parts)
    return not shape


def nested(values: tuple[Any, ...], shape: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(shape) == 1:
        return values
    step = math.prod(shape[1:])
    return tuple(nested(values[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0]))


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
