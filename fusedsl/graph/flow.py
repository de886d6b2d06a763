"""Dataflow control: the loop that each tensor lives in, and the branches that it depends on."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import FLOW_ROLES, Role
from fusedsl.graph.view import View


class Branch(NamedTuple):
    predicate: Tensor
    side: int


class Context(NamedTuple):
    frames: tuple[str, ...] = ()
    """The loops around a tensor, outermost first."""
    branches: frozenset[Branch] = frozenset()
    """The tensor has a value only when all of these are taken."""

    def is_inside(self, other: "Context") -> bool:
        return len(self.frames) > len(other.frames) or not self.branches <= other.branches


def joined(contexts: Iterable[Context]) -> Context:
    """The context of a node that needs all of these."""
    result = Context()
    for context in contexts:
        if context is not result and context != result:
            frames = max(result.frames, context.frames, key=len)
            result = Context(frames, result.branches | context.branches)
    return result


def has_flow(view: View) -> bool:
    return any(role in FLOW_ROLES for role in view.roles.values())


class Flow:
    def __init__(self, view: View) -> None:
        self._view = view
        self.of_node: dict[str, Context] = {}
        """The context in which control edges leave each node."""
        self.loop_of: dict[str, tuple[str, ...]] = {}
        """The frames of each node that belongs to a loop, its Enter and Exit nodes included."""
        self.members: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._depth: dict[Branch, int] = {}
        for name in view.sorted_names():
            self.of_node[name] = self._place(view.nodes[name])

    def of_tensor(self, tensor: Tensor) -> Context:
        node = self._view.nodes[tensor[0]]
        context = self.of_node.get(node.name, Context())
        if self._view.roles[node.op] is not Role.SWITCH or not (node.inputs and node.inputs[-1]):
            return context
        branch = Branch(self._view.source(node.inputs[-1]), tensor[1])
        self._depth.setdefault(branch, len(context.frames))
        return Context(context.frames, context.branches | {branch})

    def _place(self, node: Node) -> Context:
        view, role = self._view, self._view.roles[node.op]
        data = [
            self.of_tensor(tensor)
            for tensor in node.inputs + node.captured
            if tensor and not (role is Role.MERGE and view.role(tensor[0]) is Role.NEXT_ITERATION)
        ]
        if role is Role.MERGE and data:
            context = self._merged(node, data)
        else:
            context = joined(data + [self.of_node.get(name, Context()) for name in node.after])
        if role is Role.ENTER:
            frame = str(view.graph.attributes(node.name).get("frame_name"))
            context = Context((*context.frames, frame), context.branches)
        if context.frames:
            self.loop_of[node.name] = context.frames
            self.members[context.frames].append(node.name)
        if role is Role.EXIT:
            frames = context.frames[:-1]
            outer = (b for b in context.branches if self._depth[b] <= len(frames))
            context = Context(frames, frozenset(outer))
        return context

    def _merged(self, node: Node, arms: list[Context]) -> Context:
        """A Merge is live when any arm is, which is always if the arms are a full choice."""
        common = frozenset.intersection(*(arm.branches for arm in arms))
        extras = [arm.branches - common for arm in arms]
        choices = frozenset().union(*extras)
        complete = not all(extras) or (
            all(len(extra) == 1 for extra in extras)
            and len({branch.predicate for branch in choices}) == 1
            and len(choices) == self._arm_count(next(iter(choices)))
        )
        if not complete:
            own = Branch((node.name, 0), 0)
            self._depth[own] = len(arms[0].frames)
            common |= {own}
        return Context(arms[0].frames, common)

    def _arm_count(self, branch: Branch) -> int | None:
        return 2 if self._view.dtype(branch.predicate) in ("bool", None) else None
