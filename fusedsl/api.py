"""The functions that a converter calls."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from fusedsl.engine import Options, fuse
from fusedsl.errors import FuseError
from fusedsl.hosts import registry
from fusedsl.language.rules import RuleSet
from fusedsl.library import PathLike, names
from fusedsl.rewriting.results import Fusion, Skip
from fusedsl.verifying.report import Check

M = TypeVar("M")


@dataclass(frozen=True, slots=True)
class Result(Generic[M]):
    model: M
    fusions: list[Fusion]
    skipped: list[Skip]
    checks: list[Check]
    """Empty unless `verify` was asked for."""
    nodes_before: int
    nodes_after: int


def apply(
    rules: RuleSet,
    model: M,
    *,
    outputs: Iterable[str] = (),
    runnable: bool = False,
    verify: bool = False,
    feeds: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    path: PathLike | None = None,
) -> Result[M]:
    """Fuse a copy of `model`, and return that as the same type.

    With `verify`, raises VerificationError if the results change. `path` is where the model was
    read from, so that verification can find its variables or external data.
    """
    _require_rules(rules)
    if not verify and (feeds is not None or tolerance is not None):
        raise FuseError("`feeds` and `tolerance` only have a use with `verify=True`")
    if tolerance is not None and not tolerance >= 0:
        raise FuseError(f"the tolerance must not be negative, and is {tolerance}")
    owned = registry.adopt(model, Path(path) if path else None)
    run = fuse(
        rules, owned, Options(names(outputs or ()), runnable, verify, dict(feeds or {}), tolerance)
    )
    fused = registry.release(owned, model)
    return Result(fused, run.fusions, run.skipped, [*run.checks], run.nodes_before, run.nodes_after)


def find(rules: RuleSet, model: object, *, outputs: Iterable[str] = ()) -> list[Fusion]:
    """The fusions that can be made in `model` as it stands. Nothing is changed."""
    _require_rules(rules)
    return fuse(rules, registry.adopt(model), Options(names(outputs or ()), rewrite=False)).fusions


def _require_rules(rules: object) -> None:
    if not isinstance(rules, RuleSet):
        raise FuseError(
            f"expected rules from load_rules or parse_rules, not a {type(rules).__name__}"
        )
