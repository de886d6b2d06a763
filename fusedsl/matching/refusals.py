"""Why something did not fuse."""

from dataclasses import dataclass
from enum import StrEnum

from fusedsl.language.source import Span


class Code(StrEnum):
    """Stable names for the reasons. docs/guarantees.md lists them."""

    SCOPE_COUNT = "scope-count"
    SCOPE_EXCLUDE = "scope-exclude"
    WIRING = "wiring"
    BUDGET = "search-budget"
    GUARD = "guard"
    UNKNOWN_FACT = "unknown-fact"
    READ_OUTSIDE = "read-outside"
    MODEL_OUTPUT = "model-output"
    DEVICES = "devices"
    LOOP = "loop"
    BRANCH = "branch"
    DTYPE = "dtype"
    VALUE = "value"
    OPSET = "opset"
    CYCLE = "cycle"
    OVERLAP = "overlap"


GUARD_CODES = (Code.GUARD, Code.UNKNOWN_FACT)


class Refused(Exception):
    """Raised while one match is checked or built. It never leaves the engine."""

    def __init__(self, code: Code, reason: str, node: str = "", span: Span | None = None) -> None:
        super().__init__(reason)
        self.code, self.reason, self.node, self.span = code, reason, node, span


@dataclass(frozen=True, slots=True)
class Refusal:
    rule: str
    where: str
    code: Code
    reason: str
    nodes: frozenset[str] = frozenset()
    """The ops that did match."""
    culprit: str = ""
    """The node at fault, if there is one."""
    span: Span | None = None
    """The part of the rule that was not met, if there is one."""
    in_scope: bool = False
    """Whether `where` is a scope that the rule names."""
    closeness: float = 2.0
    """Ranks the refusals of one scope. Up to 1, the share of its nodes that matched."""
