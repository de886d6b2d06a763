"""Making edits to a body: the only place where one changes."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from fusedsl.ir.graph import Body, BodyEdit, Node, Value, attach, detach
from fusedsl.ir.order import postorder


def apply_edits(body: Body, edits: Sequence[BodyEdit], *, may_reorder: bool) -> None:
    """Make edits that remove different nodes, all at once, so that each reader changes only once.

    New nodes stand where the first value that they replace was made. If that may be too early or
    too late, `may_reorder` keeps a sorted body sorted.
    """
    must_sort = may_reorder and _is_sorted(body)
    for edit in edits:
        for old in edit.removed:
            detach(old)
        for new in edit.added:
            attach(new)
    _move_readers(body, {old: new for edit in edits for old, new in edit.successors.items()})
    _move_control_readers(edits)
    order = _placed(body, edits)
    if must_sort:
        order = postorder(order, lambda node: node.predecessors)
    body.nodes = {node.name: node for node in order}
    body.look_through_identities()
    body.host.record(edits)


def substitute(
    body: Body, successors: Mapping[Value, Value], added: Sequence[Node], kept: Collection[Node]
) -> None:
    """Give readers other values, new or old. Then only what the results and `kept` need stays."""
    for new in added:
        attach(new)
    body.rewired.update(reader for old in successors for reader in old.readers)
    _move_readers(body, successors)
    ends = [*(n for n in body.nodes.values() if n in kept), *(v.node for v in body.results)]
    needed = set(postorder(ends, lambda node: node.dependencies))
    if not successors and len(needed) == len(body.nodes):
        return
    for node in (*body.nodes.values(), *added):
        if node not in needed:
            detach(node)
    staying = [node for node in (*body.nodes.values(), *added) if node in needed]
    body.nodes = {node.name: node for node in postorder(staying, lambda node: node.predecessors)}
    body.look_through_identities()
    body.host.record([])


def heirs_of(edits: Iterable[BodyEdit]) -> dict[Node, Node]:
    """For each removed node, the new one that stands for it in control edges."""
    heirs: dict[Node, Node] = {}
    for edit in edits:
        namesakes = {node.name: node for node in edit.added}
        heirs.update({node: namesakes.get(node.name, edit.heir) for node in edit.removed})
    return heirs


def _move_readers(body: Body, successors: Mapping[Value, Value]) -> None:
    for reader in dict.fromkeys(reader for old in successors for reader in old.readers):
        reader.inputs = tuple(value and successors.get(value, value) for value in reader.inputs)
        reader.captured = tuple(successors.get(value, value) for value in reader.captured)
    for old, new in successors.items():
        new.readers.update(old.readers)
        old.readers = {}
        new.is_output |= old.is_output
    body.results = [successors.get(value, value) for value in body.results]


def _move_control_readers(edits: Sequence[BodyEdit]) -> None:
    awaited = [node for edit in edits for node in edit.removed if node.control_readers]
    heirs = heirs_of(edits) if awaited else {}
    for reader in dict.fromkeys(each for node in awaited for each in node.control_readers or ()):
        inherited = (heirs.get(node, node) for node in reader.control_inputs)
        reader.control_inputs = tuple(dict.fromkeys(inherited))
        attach(reader)
    for node in awaited:
        node.control_readers = None


def _placed(body: Body, edits: Sequence[BodyEdit]) -> list[Node]:
    places = {next(iter(edit.successors)).node: edit.added for edit in edits}
    removed = {node for edit in edits for node in edit.removed}
    order: list[Node] = []
    for node in body.nodes.values():
        if node not in removed:
            order.append(node)
        elif node in places:
            order += places[node]
    return order


def _is_sorted(body: Body) -> bool:
    seen: set[Node] = set()
    for node in body.nodes.values():
        if not seen.issuperset(node.predecessors):
            return False
        seen.add(node)
    return True
