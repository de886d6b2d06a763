"""What both hosts do to protobuf messages."""

from collections.abc import Sequence
from typing import Any


def copy_except(source: Any, target: Any, left_out: str) -> None:
    """Copy a message's fields into an empty one, without ever touching one of them."""
    fields = {field.name: value for field, value in source.ListFields() if field.name != left_out}
    target.MergeFrom(type(source)(**fields))


def keep_in_order(field: Any, kept: Sequence[Any]) -> None:
    """Leave only these messages in a repeated field, in this order.

    Sorting moves pointers, where deleting one by one is quadratic and copying moves weights.
    """
    position = {id(message): index for index, message in enumerate(kept)}
    field.sort(key=lambda message: position.get(id(message), len(kept)))
    del field[len(kept) :]


def as_text(data: bytes) -> str:
    """A string field may hold any bytes, and `as_bytes` gives them back."""
    return data.decode("utf-8", "surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
