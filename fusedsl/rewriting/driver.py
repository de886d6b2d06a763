"""The driver: rules run over a graph, round after round, until nothing changes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from fusedsl.errors import FuseError
from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.flow import Flow, has_flow
from fusedsl.graph.protocol import Graph, Tensor
from fusedsl.graph.schema import OpSchema
from fusedsl.graph.view import View
from fusedsl.language.rules import Rule
from fusedsl.matching.finder import Finder
from fusedsl.matching.match import Match
from fusedsl.matching.refusals import Refusal
from fusedsl.matching.scopes import Scopes
from fusedsl.rewriting import contexts
from fusedsl.rewriting.edits import make_edits
from fusedsl.rewriting.ledger import Ledger
from fusedsl.rewriting.plan import Plan, make_plan
from fusedsl.rewriting.region import region_of
from fusedsl.rewriting.selection import select

MOST_IDLE_ROUNDS = 100
"""Rounds that leave the graph no smaller than it has been."""
FUSIONS_PER_NODE = 10


@dataclass(slots=True)
class Driver:
    """Serves the graphs of one model."""

    finders: Sequence[Finder]
    taken: set[str]
    """Every name in the model."""
    runnable: bool = False
    keep_plans: bool = False
    on_step: Callable[[], None] = lambda: None
    explains_scopes: bool = True
    """Whether to work out why a scope that a rule names has no match."""
    declared: dict[str, OpSchema] = field(init=False)

    def __post_init__(self) -> None:
        self.declared = declared_schemas(finder.rule for finder in self.finders)

    def run(
        self, graph: Graph, label: str | None, outputs: Sequence[Tensor], *, rewrite: bool = True
    ) -> tuple[Graph, Ledger]:
        """Without `rewrite`, only the first round is planned, and the graph is left alone."""
        view = View(graph, outputs, self.declared)
        ledger = Ledger(label, view if self.keep_plans else None)
        smallest, idle = len(view.nodes), 0
        most_fusions = FUSIONS_PER_NODE * len(view.nodes) + 1000
        while plans := self._round(view, ledger):
            edits, order = make_edits(plans, view)
            for plan, edit in zip(plans, edits, strict=True):
                ledger.record(plan, edit, view)
            if not rewrite:
                break
            idle += len(order) >= smallest
            smallest = min(smallest, len(order))
            if idle > MOST_IDLE_ROUNDS or len(ledger.done) > most_fusions:
                raise _endless(ledger, plans)
            graph = graph.rewrite(edits, order)
            view = View(graph, outputs, self.declared)
        return graph, ledger

    def _round(self, view: View, ledger: Ledger) -> list[Plan]:
        scopes, same = Scopes(view), Equivalence(view)
        matches: list[Match] = []
        refusals: list[Refusal] = []
        for finder in self.finders:
            for found in finder.find(view, scopes, same):
                if isinstance(found, Match):
                    matches.append(found)
                else:
                    refusals.append(found)
            self.on_step()
        flow = Flow(view) if matches and has_flow(view) else None

        def plan_for(match: Match) -> Plan:
            region = region_of(match, view, flow, outputs_known=bool(view.outputs))
            if flow:
                contexts.check_frames(match, region, view, flow)
            return make_plan(match, region, view, flow, self.taken, self.runnable)

        plans, unsafe = select(matches, view, plan_for)
        ledger.refuse(refusals + unsafe)
        if self.explains_scopes and not ledger.done:
            told = {m.scope for m in matches} | {r.where for r in refusals if r.in_scope}
            ledger.refuse(
                finder.refuse_scope(path, view, scopes, same)
                for finder in self.finders
                if finder.rule.scope
                for path in scopes.instances(finder.rule.scope)
                if path not in told
            )
        return sorted(plans, key=lambda plan: plan.main.name)


def declared_schemas(rules: Iterable[Rule]) -> dict[str, OpSchema]:
    return {op.schema.key: op.schema for rule in rules for op in rule.declared_ops}


def _endless(ledger: Ledger, last_round: Sequence[Plan]) -> FuseError:
    # Rules that undo each other take turns, so look further back than one round.
    recent = ledger.done[-max(len(ledger.done) // 2, len(last_round)) :]
    names = ", ".join(sorted({done.fusion.rule for done in recent}))
    return FuseError(f"rewriting does not come to an end: {names} can match what the rules build")
