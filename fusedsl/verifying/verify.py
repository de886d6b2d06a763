"""Run the original and the runnable form, and compare every fused node and every output."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fusedsl.errors import FuseError, VerificationError
from fusedsl.hosts.model import Entry, Observed, RunFailed, Runner, Site
from fusedsl.rewriting.ledger import AppliedFusion
from fusedsl.verifying import feeds as feeding
from fusedsl.verifying.compare import Outcome, compare, compare_series, is_telling, strongest
from fusedsl.verifying.report import Check


def verify(
    original: Runner,
    fused: Runner,
    fusions: Sequence[AppliedFusion],
    outputs: Sequence[str],
    feeds: Mapping[str, Any],
    tolerance: float | None,
) -> list[Check]:
    """Raises VerificationError at the first difference."""
    entries = original.entries(outputs)
    if not entries:
        raise FuseError("cannot tell which tensors to compare; name them with --outputs")
    feeds = feeding.normalised(feeds, entries)
    # Where a later fusion took in an earlier one, the name now belongs to the later.
    sites = {
        (applied.fusion.function, name): applied
        for applied in fusions
        for name in applied.fusion.outputs
    }
    passes: dict[Site, list[Outcome]] = defaultdict(list)
    checks: list[Check] = []
    obstacles: list[FuseError] = []
    for entry in entries:
        try:
            values, before = _baseline(original, entry, feeds, [*sites])
        except FuseError as error:
            obstacles.append(error)
            checks.append(Check(entry.name, None, None, None, str(error)))
            continue
        try:
            after = fused.run(entry, values, [*sites])
        except RunFailed as error:
            rules = ", ".join(sorted({applied.fusion.rule for applied in fusions}))
            raise VerificationError(f"the model no longer runs after {rules}: {error}") from None
        # Upstream first, since all that follows a wrong fusion differs too.
        for site in (site for site in before.sites if site in after.sites):
            outcome = compare_series(before.sites[site], after.sites[site], tolerance)
            if outcome.problem:
                fusion, name = sites[site].fusion, site[1]
                place = f"{fusion.node} in {fusion.function}" if fusion.function else fusion.node
                raise VerificationError(
                    f"{fusion.rule} changes {name} at node {place}: {outcome.problem}"
                )
            passes[site].append(outcome)
        for name, value in before.outputs.items():
            outcome = compare(value, after.outputs[name], tolerance)
            if outcome.problem:
                rules = ", ".join(sorted({applied.fusion.rule for applied in fusions}))
                raise VerificationError(f"output {name} differs after {rules}: {outcome.problem}")
            checks.append(Check(name, None, None, outcome.error, outcome.note))
    if len(obstacles) == len(entries):
        raise obstacles[0]
    return [_summary(applied, site[1], passes[site]) for site, applied in sites.items()] + checks


def _baseline(
    original: Runner, entry: Entry, feeds: Mapping[str, Any], sites: Sequence[Site]
) -> tuple[dict[str, Any], Observed]:
    """The first feeds on which the original runs and shows something, or else the best."""
    best: tuple[int, dict[str, Any], Observed] | None = None
    failure = None
    for values in feeding.attempts(entry, feeds):
        try:
            observed = original.run(entry, values, sites)
        except RunFailed as error:
            failure = error
            continue
        series = [*observed.sites.values(), *([value] for value in observed.outputs.values())]
        blanks = sum(bool(each) and not any(map(is_telling, each)) for each in series)
        if best is None or blanks < best[0]:
            best = blanks, values, observed
        if not blanks:
            break
    if best is None:
        given = {entry.aliases.get(key) for key in feeds}
        if entry.inputs.keys() <= given:
            raise FuseError(f"the original model does not run: {failure}")
        raise FuseError(
            f"the original model does not run on random inputs ({failure}); {feeding.ASK}"
        )
    return best[1:]


def _summary(applied: AppliedFusion, name: str, outcomes: Sequence[Outcome]) -> Check:
    error, _, note = strongest(outcomes)
    if not outcomes:
        note = "it cannot be observed in both models"
    elif error is not None and any(node.wraps_match for node in applied.edit.added):
        note = f"{applied.fusion.op} has no body, so this proves only the rewiring"
    return Check(name, applied.fusion.rule, applied.fusion.node, error, note)
