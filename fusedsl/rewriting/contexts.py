"""Keeping a fusion in its loop and on its branches."""

from collections.abc import Sequence

from fusedsl.graph.flow import Context, Flow, joined
from fusedsl.graph.protocol import NewNode, Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.matching.match import Match
from fusedsl.matching.refusals import Code, Refused
from fusedsl.rewriting.region import Region

_LOOP_ROLES = (Role.ENTER, Role.EXIT, Role.NEXT_ITERATION, Role.LOOP_CONDITION)


def check_frames(match: Match, region: Region, view: View, flow: Flow) -> None:
    """The match's edges to the outside are in one frame, and loops within it are whole."""
    first, *others = match.outputs.values()
    frames = flow.of_tensor(first).frames
    edges = [(view.tensor_name(t), t[0], flow.of_tensor(t)) for t in (*others, *match.inputs)]
    edges += [(name, name, flow.of_node[name]) for name in (*region.after, *region.awaited)]
    for text, name, context in edges:
        if context.frames != frames:
            reason = f"{text} and {view.tensor_name(first)} are in different loop frames"
            raise Refused(Code.LOOP, reason, name)

    loops = set()
    for name in sorted(region.doomed):
        if flow.loop_of.get(name, ()) != frames:
            loops.add(flow.loop_of.get(name, ()))
        elif _steers_loop(name, view):
            reason = f"{view.describe(name)} steers a loop that the match does not hold whole"
            raise Refused(Code.LOOP, reason, name)
    for loop in sorted(loops):
        left = set(flow.members.get(loop, ())) - region.doomed
        if left or not loop:
            name = min(left or region.doomed)
            reason = f"the match holds only part of a loop: {view.describe(name)} is left out"
            raise Refused(Code.LOOP, reason, name)


def _steers_loop(name: str, view: View) -> bool:
    if view.role(name) is Role.MERGE:
        return any(t and view.role(t[0]) is Role.NEXT_ITERATION for t in view.nodes[name].inputs)
    return view.role(name) in _LOOP_ROLES


def anchor_constants(nodes: Sequence[NewNode], match: Match, region: Region, flow: Flow) -> None:
    """In a loop, a node without inputs needs a control edge that puts it in the frame."""
    if not flow.of_tensor(next(iter(match.outputs.values()))).frames:
        return
    anchors = region.after or tuple(name for name, _ in match.inputs[:1])
    for node in nodes:
        if not any(node.inputs):
            node.after = anchors


def check_branches(
    nodes: Sequence[NewNode], heir: str, match: Match, region: Region, view: View, flow: Flow
) -> None:
    """Each output has a value on exactly the branches where it had one."""
    new: dict[str, Context] = {}
    for node in nodes:
        data = (new.get(t[0]) or flow.of_tensor(t) for t in node.inputs if t)
        new[node.name] = joined([*data, *(flow.of_node[name] for name in node.after)])

    def compare(name: str, old: Context, now: Context) -> None:
        if now.frames != old.frames:
            raise Refused(Code.LOOP, f"{name} would move to another loop frame", name)
        for branch in sorted(now.branches ^ old.branches):
            change = "come to" if branch in now.branches else "no longer"
            predicate = view.tensor_name(branch.predicate)
            raise Refused(
                Code.BRANCH, f"{name} would {change} depend on the branch at {predicate}", name
            )

    outputs: Sequence[Tensor] = list(match.outputs.values())
    for tensor in outputs:
        compare(tensor[0], flow.of_tensor(tensor), new[tensor[0]])
    for name in region.awaited:
        compare(name, flow.of_node[name], new.get(name) or new[heir])
