"""What the shape walk knows of a tensor, and how such knowledge combines."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from fusedsl.ir.facts import Shape

MOST_VALUES = 64


class Known(NamedTuple):
    shape: Shape | None = None
    values: tuple[int | None, ...] | None = None
    """The elements of a small integer scalar or vector, such as a shape."""
    element: Shape | Literal["unwritten"] | None = None
    """For the flow of a TensorArray: the shape of what has been written."""


NOTHING = Known()
SCALAR = Known(())


def vector(values: Sequence[int | None]) -> Known:
    return Known((len(values),), tuple(values) if len(values) < MOST_VALUES else None)


def scalar(value: int | None) -> Known:
    return Known((), (value,))


def elements(known: Known) -> tuple[Any, ...]:
    """The elements of a vector or scalar, None for each that is unknown. Raises if even their
    number is unknown."""
    if known.values is not None:
        return known.values
    (count,) = sizes(known) or (1,)
    if count >= MOST_VALUES:
        raise ValueError
    return (None,) * int(count)


def integers(known: Known) -> list[int]:
    """Raises unless all elements are known."""
    return [int(value) for value in elements(known)]


def sizes(known: Known) -> tuple[Any, ...]:
    """Raises unless the rank is known."""
    if known.shape is None:
        raise ValueError
    return known.shape


def product(values: Sequence[int | None]) -> int | None:
    return None if None in values else math.prod(value or 0 for value in values)


def both(first: Shape | None, second: Shape | None) -> Shape | None:
    """Two descriptions of one shape. If they disagree, neither can be trusted."""
    if first is None or second is None or first == second:
        return second if first is None else first
    pairs = list(zip(first, second, strict=False))
    if len(first) != len(second) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return None
    return tuple(b if a is None else a for a, b in pairs)


def refined(known: Known, shape: Shape) -> Known:
    return known._replace(shape=both(known.shape, shape))


def common(first: Any, second: Any) -> Any:
    """What two sequences of sizes or values agree on."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def either(first: Known, second: Known) -> Known:
    """What holds of a tensor that is one or the other."""
    written = [each.element for each in (first, second) if each.element != "unwritten"]
    element: Any = common(written[0], written[-1]) if written else "unwritten"
    shape = common(first.shape, second.shape)
    return Known(shape, None if shape is None else common(first.values, second.values), element)


def broadcast(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None:
        return None
    if first == second or not second:
        return first
    rank = max(len(first), len(second))
    pairs = zip(
        (1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True
    )
    return tuple([b if a == 1 or (a is None and b != 1) else a for a, b in pairs])
