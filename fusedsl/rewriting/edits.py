"""Turning the chosen plans into edits: sweep up what nothing needs, and keep the nodes sorted."""

from collections import Counter
from collections.abc import Sequence

from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Edit, heirs_of, inherited
from fusedsl.graph.view import View
from fusedsl.rewriting.cycles import may_reorder
from fusedsl.rewriting.plan import Plan


def make_edits(plans: Sequence[Plan], view: View) -> tuple[list[Edit], list[str]]:
    """The edits, and the names of all nodes in their new order."""
    unneeded = _unneeded(plans, view)
    edits = []
    for plan in plans:
        swept = unneeded & plan.region.spare
        unneeded -= swept
        removed = tuple(sorted(plan.region.doomed | swept))
        edits.append(Edit(removed, plan.nodes, tuple(plan.match.outputs.values()), plan.main.name))
    heirs = heirs_of(edits)
    for plan in plans:
        for node in plan.nodes:
            node.after = node.after and inherited(node.after, heirs)
    return edits, _order(edits, heirs, view, resort=any(map(may_reorder, plans)))


def _unneeded(plans: Sequence[Plan], view: View) -> set[str]:
    """Judged for all plans at once, since several may share a constant."""
    doomed = {name for plan in plans for name in plan.region.doomed}
    spare = {name for plan in plans for name in plan.region.spare}
    new = [node for plan in plans for node in plan.nodes]
    needed = {tensor[0] for node in new for tensor in node.inputs if tensor}
    needed.update((name for node in new for name in node.after), view.outputs)
    uses: Counter[str] = Counter()
    for name in spare - needed:
        for reader in (*view.readers[name], *view.followers.get(name, ())):
            if reader.name not in doomed:
                uses[name] += 1
    unneeded = [name for name in spare - needed if not uses[name]]
    for name in unneeded:
        for source in view.needs(view.nodes[name]):
            uses[source] -= 1
            if not uses[source] and source in spare and source not in needed:
                unneeded.append(source)
    return set(unneeded)


def _order(edits: Sequence[Edit], heirs: dict[str, str], view: View, resort: bool) -> list[str]:
    places = {edit.outputs[0][0]: [node.name for node in edit.added] for edit in edits}
    removed = {name for edit in edits for name in edit.removed}
    order: list[str] = []
    for name in view.nodes:
        if name not in removed:
            order.append(name)
        elif name in places:
            order += places[name]
    if not resort or not _is_sorted(view):
        return order
    new = {node.name: node for edit in edits for node in edit.added}

    def needs(name: str) -> Sequence[str]:
        if name in new:
            return [tensor[0] for tensor in new[name].inputs if tensor] + list(new[name].after)
        return [heirs.get(need, need) for need in view.needs(view.nodes[name])]

    return postorder(order, needs)


def _is_sorted(view: View) -> bool:
    seen: set[str] = set()
    for node in view.nodes.values():
        if not seen.issuperset(view.needs(node)):
            return False
        seen.add(node.name)
    return True
