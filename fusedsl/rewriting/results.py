"""What the engine reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Fusion:
    rule: str
    op: str
    node: str
    """The fused node's name."""
    function: str | None
    """The function or subgraph that holds it; None in the main graph."""
    scope: str | None
    inputs: tuple[str, ...]
    """Of the fused node. An optional input that is left out is an empty string."""
    outputs: tuple[str, ...]
    """The tensors that were replaced, whose names still fetch the same values."""
    attrs: Mapping[str, Any]
    replaced: tuple[str, ...]
    """The nodes that were removed."""
    dropped: tuple[str, ...] = ()
    """The checks that went with them, as the rule's `drop` allows."""


@dataclass(frozen=True, slots=True)
class Skip:
    rule: str
    where: str
    """The scope, if the rule names one; otherwise the node that gives the match's first output."""
    code: str
    reason: str
    function: str | None = None
