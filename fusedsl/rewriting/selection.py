"""Choosing which matches to fuse: the safe ones, and of overlapping ones the larger."""

from collections.abc import Callable, Sequence

from fusedsl.graph.view import View
from fusedsl.matching.match import Match
from fusedsl.matching.refusals import Code, Refusal, Refused
from fusedsl.rewriting.cycles import cyclic_plans
from fusedsl.rewriting.plan import Plan


def select(
    matches: Sequence[Match], view: View, plan_for: Callable[[Match], Plan]
) -> tuple[list[Plan], list[Refusal]]:
    """`plan_for` raises Refused for a match that is not safe."""
    ranked = sorted(matches, key=lambda m: (-len(m.operations), m.rule.name, [*m.outputs.values()]))
    outcomes: dict[int, Plan | Refused] = {}
    while True:
        chosen: list[Plan] = []
        refusals: list[Refusal] = []
        owners: dict[str, Plan] = {}
        sharers: dict[str, Plan] = {}
        for match in ranked:
            outcome = outcomes.get(id(match))
            rival = None if isinstance(outcome, Refused) else _rival(match, owners)
            if rival is None and outcome is None:
                try:
                    outcome = outcomes[id(match)] = plan_for(match)
                except Refused as refused:
                    outcome = outcomes[id(match)] = refused.with_traceback(None)
            if rival is None and isinstance(outcome, Plan):
                rival = _clash(outcome, owners, sharers)
            if rival is not None:
                # No loss if it is a part of the winner, or another form of the same fusion.
                winner = rival.match
                if not (match.operations < winner.operations or winner.rule.op == match.rule.op):
                    refusals.append(match.refusal(_lost_to(rival)))
            elif isinstance(outcome, Plan):
                chosen.append(outcome)
                owners.update(dict.fromkeys(outcome.region.doomed, outcome))
                sharers.update(dict.fromkeys(outcome.region.spare, outcome))
            elif outcome is not None:
                refusals.append(match.refusal(outcome))
        cyclic = list(cyclic_plans(chosen, view))
        if not cyclic:
            return chosen, refusals
        outcomes.update((id(plan.match), refused) for plan, refused in cyclic)


def _rival(match: Match, owners: dict[str, Plan]) -> Plan | None:
    """Asked before a plan is made, to save making it."""
    taken = owners.keys() & match.operations
    return owners[min(taken)] if taken else None


def _clash(plan: Plan, owners: dict[str, Plan], sharers: dict[str, Plan]) -> Plan | None:
    """Two fusions may share a constant, but neither may remove what the other has matched."""
    region = plan.region
    taken = owners.keys() & (region.doomed | region.spare)
    shared = sharers.keys() & region.doomed
    return owners[min(taken)] if taken else sharers[min(shared)] if shared else None


def _lost_to(rival: Plan) -> Refused:
    return Refused(Code.OVERLAP, f"{rival.match.rule.name} took its nodes, at {rival.match.where}")
