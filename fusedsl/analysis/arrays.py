"""Working out weights with NumPy. Each step works in float64, and is rounded to its dtype."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fusedsl.analysis.constants import ingredients, numbers_in
from fusedsl.ir.graph import Value
from fusedsl.ir.knowledge import (
    Elementwise,
    Filled,
    Gathered,
    Joined,
    Multiplied,
    Permuted,
    Reduced,
    Repeated,
    Reshaped,
    Sliced,
)
from fusedsl.ir.numbers import FLOATS, INTEGERS
from fusedsl.ir.order import postorder


class CannotCompute(Exception):
    """Its text completes a sentence about the value."""


def packed_values(values: Sequence[Value]) -> list[bytes]:
    """The little-endian elements of values that `Constants.is_weight` accepts."""
    arrays: dict[Value, Any] = {}
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise", under="ignore"):
            for value in postorder(values, lambda each: ingredients(each) or ()):
                operands = [arrays[each] for each in ingredients(value) or ()]
                array: Any = np.reshape(_compute(value, operands), value.sizes or ())
                if isinstance(value.effect, Elementwise | Reduced | Multiplied | Filled):
                    array = _widened(_narrowed(array, value.dtype), value.dtype)
                arrays[value] = array
            return [_narrowed(arrays[value], value.dtype).tobytes() for value in values]
    except FloatingPointError:
        raise CannotCompute("would hold an infinity or a NaN") from None
    except (IndexError, TypeError, ValueError):
        raise CannotCompute("cannot be computed from the shapes that the file gives") from None


def _compute(value: Value, operands: Sequence[Any]) -> Any:
    node, dtype, shape = value.node, value.dtype or "", value.shape or ()
    if dtype not in (*FLOATS, *INTEGERS, "bool"):
        raise CannotCompute(f"is computed from {value.label}, which holds no numbers")
    wide = "float64" if dtype in FLOATS else dtype
    if node.is_constant:
        if (packed := node.packed) is not None:
            return _widened(np.frombuffer(packed, _storage(dtype)), dtype)
        if node.elements is None:
            raise CannotCompute(f"is computed from {value.label}, whose elements cannot be read")
        return np.array(node.elements, wide)
    match value.effect:
        case Reshaped():
            return operands[0]
        case Permuted(order):
            return operands[0].transpose(order)
        case Repeated():
            before = (1,) * (len(shape) - operands[0].ndim) + operands[0].shape
            times = [(new or 0) // max(old, 1) for old, new in zip(before, shape, strict=True)]
            return np.tile(operands[0], times)
        case Sliced(spans) if operands:
            return operands[0][tuple(slice(*span) for span in spans)]
        case Joined(axis):
            join: Callable[..., Any] = np.stack if operands[0].ndim < len(shape) else np.concatenate
            return join(operands, axis)
        case Gathered(axis):
            return operands[0].take(operands[1], axis)
        case Reduced(function, axes):
            return getattr(np, function)(operands[0], axes).astype(wide)
        case Multiplied(flips):
            pairs = zip(operands, flips, strict=True)
            return np.matmul(*(each.swapaxes(-1, -2) if flip else each for each, flip in pairs))
        case Filled(element):
            return np.full([size or 0 for size in shape], element, wide)
        case Elementwise("cast"):
            return operands[0]
        case Elementwise(function):
            return _elementwise(function, operands, dtype).astype(wide)
    return np.array(numbers_in(value), wide)


def _elementwise(function: str, operands: Sequence[Any], dtype: str) -> Any:
    if function == "rsqrt":
        return np.asarray(1 / np.sqrt(operands[0]))
    if function == "divide" and dtype in INTEGERS:
        a, b = operands
        return np.asarray((a - np.fmod(a, b)) // b)
    apply = getattr(np, function)
    is_single_step = len(operands) == 1 or function == "where"
    return np.asarray(apply(*operands) if is_single_step else reduce(apply, operands))


def _storage(dtype: str | None) -> Any:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")


def _widened(stored: Any, dtype: str | None) -> Any:
    if dtype == "bfloat16":
        stored = (stored.astype("uint32") << 16).view("float32")
    return stored.astype("float64") if dtype in FLOATS else stored


def _narrowed(array: Any, dtype: str | None) -> Any:
    if dtype == "bfloat16":
        words = array.astype("float32").view("uint32").astype("uint64")
        array = (words + 0x7FFF + (words >> 16 & 1)) >> 16  # to nearest, ties to even
    return np.asarray(array).astype(_storage(dtype))
