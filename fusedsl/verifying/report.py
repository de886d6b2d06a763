"""What verification found."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Check:
    """One tensor, compared between the original model and the fused one."""

    tensor: str
    rule: str | None
    node: str | None
    """The fusion whose output it is; both None for an output of the model."""
    error: float | None
    """The largest, relative to the values' size. None if the comparison proves nothing."""
    note: str = ""
    """Why it proves nothing, or less than it seems to."""
