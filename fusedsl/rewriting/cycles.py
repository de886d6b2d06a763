"""Finding the fusions that would make a cycle, alone or together."""

from collections.abc import Iterator, Sequence

import networkx as nx

from fusedsl.graph.order import postorder
from fusedsl.graph.view import View
from fusedsl.matching.refusals import Code, Refused
from fusedsl.rewriting.plan import Plan


def may_reorder(plan: Plan) -> bool:
    """False for most plans: with one way out, a fusion only shortens paths that were there."""
    exits = {name for name, _ in plan.match.outputs.values()}.union(plan.region.awaited)
    return len(exits) > 1 or plan.region.has_loose_ends


class _Rewired:
    """The graph's dependencies as they would be with some plans carried out."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._new: dict[str, list[str]] = {}

    def add(self, plan: Plan) -> list[str]:
        # Whatever waited for a removed node will wait for the fused one.
        changes = {name: [plan.main.name] for name in plan.region.doomed}
        for node in plan.nodes:
            changes[node.name] = [tensor[0] for tensor in node.inputs if tensor] + list(node.after)
        self._new.update(changes)
        return list(changes)

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            del self._new[name]

    def needs(self, name: str) -> list[str]:
        if name in self._new:
            return self._new[name]
        return self._view.needs(self._view.nodes[name])


def cyclic_plans(plans: Sequence[Plan], view: View) -> Iterator[tuple[Plan, Refused]]:
    """Earlier plans have priority. The usual case, no cycle at all, takes one linear pass."""
    if not any(map(may_reorder, plans)):
        return
    everything = _Rewired(view)
    for plan in plans:
        everything.add(plan)
    starts = [node.name for plan in plans if may_reorder(plan) for node in plan.nodes]
    order = postorder(starts, everything.needs)
    position = {name: index for index, name in enumerate(order)}
    if all(position[need] < position[name] for name in order for need in everything.needs(name)):
        return

    graph: nx.DiGraph[str] = nx.DiGraph((n, need) for n in order for need in everything.needs(n))
    looped = set(nx.nodes_with_selfloops(graph))
    for component in nx.strongly_connected_components(graph):
        if len(component) > 1 or component & looped:
            involved = [p for p in plans if any(node.name in component for node in p.nodes)]
            yield from _one_by_one(involved, component, view)


def _one_by_one(
    plans: Sequence[Plan], component: set[str], view: View
) -> Iterator[tuple[Plan, Refused]]:
    within = component.union(*(p.region.doomed | {n.name for n in p.nodes} for p in plans))
    rewired = _Rewired(view)
    for plan in plans:
        changed = rewired.add(plan)

        def needs(name: str) -> list[str]:
            return [need for need in rewired.needs(name) if need in within]

        reached = postorder((node.name for node in plan.nodes), needs)
        graph: nx.DiGraph[str] = nx.DiGraph(
            (name, need) for name in reached for need in needs(name)
        )
        if not nx.is_directed_acyclic_graph(graph):
            rewired.remove(changed)
            cycle = [name for name, *_ in nx.find_cycle(graph)]
            via = min((name for name in cycle if name not in changed), default=plan.main.name)
            reason = f"the fused node would depend on its own result, through {via}"
            yield plan, Refused(Code.CYCLE, reason, via if via in view.nodes else "")
