"""Which bodies run which, and which of them run in a loop."""

from collections.abc import Collection, Iterable, Sequence

from fusedsl.ir.graph import Body, Node, Value
from fusedsl.ir.order import postorder
from fusedsl.ir.schema import Role


def loops_last(bodies: Sequence[Body]) -> list[Body]:
    """The functions that loops run come after their callers, which may fuse those loops whole."""
    loops = (n for body in bodies for n in body.callees if n.op in body.dialect.loop_ops)
    looped = dict.fromkeys(called_by(loops))

    def looped_callers(body: Body) -> list[Body]:
        return [caller.body for caller in body.callers if caller.body in looped]

    return [*(body for body in bodies if body not in looped), *postorder(looped, looped_callers)]


def called_by(nodes: Iterable[Node]) -> list[Body]:
    """The functions that these nodes run, directly or through others."""
    direct = (body for node in nodes for body in node.body.callees.get(node, ()))
    return postorder(direct, lambda body: (b for each in body.callees.values() for b in each))


def has_lost_its_callers(function: Body, removed: Collection[Node]) -> bool:
    return bool(function.callers) and all(caller in removed for caller in function.callers)


def is_in_loop(value: Value) -> bool:
    """Whether it is in a loop's frame, or in a body that a loop runs."""

    def runners(node: Node) -> list[Node]:
        return [*node.body.callers, *filter(None, [node.body.owner])]

    *around, _ = postorder([value.node], runners)
    return _is_in_frame(value.node) or any(
        node.op in node.body.dialect.loop_ops or _is_in_frame(node) for node in around
    )


def _is_in_frame(node: Node) -> bool:
    """All that a node reads is in one frame, so any one path upstream tells."""
    roles = [each.schema.role for each in postorder([node], lambda n: n.predecessors[:1])]
    return roles.count(Role.ENTER) > roles.count(Role.EXIT)
