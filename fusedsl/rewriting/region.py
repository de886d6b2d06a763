"""What a match would remove, and whether the rest of the graph can do without it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fusedsl.graph.flow import Context, Flow, joined
from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import FLOW_ROLES, Role
from fusedsl.graph.view import View
from fusedsl.matching.match import Match
from fusedsl.matching.refusals import Code, Refused


@dataclass(frozen=True, slots=True)
class Region:
    doomed: frozenset[str]
    """Nodes that must go."""
    spare: frozenset[str]
    """Nodes that go unless something else needs them, as constants do."""
    after: tuple[str, ...]
    """Outside control inputs of them all."""
    awaited: tuple[str, ...]
    """Doomed nodes that are control inputs of something that stays."""
    device: str
    has_loose_ends: bool
    """Whether it holds nodes that its outputs do not depend on, such as a loop's counter."""


def region_of(match: Match, view: View, flow: Flow | None, outputs_known: bool) -> Region:
    """`outputs_known` says whether the model or the user has named the model's outputs."""
    outputs = set(match.outputs.values())
    doomed, spare = _divide(match, view, outputs)
    plumbing: set[str] = set()
    has_flow = flow is not None and any(view.role(name) in FLOW_ROLES for name in doomed)
    if flow and has_flow:
        outer = joined(flow.of_tensor(tensor) for tensor in outputs)
        plumbing = _plumbing(doomed | spare, outer, view, flow, outputs_known) - doomed
        plumbing |= {name for name in spare if flow.of_node[name].is_inside(outer)}
        plumbing -= {name for name, _ in match.inputs}
        doomed |= plumbing
        spare -= plumbing

    staying = _staying(spare, doomed, match.inputs, view)
    gone = (doomed | spare) - staying
    for name in sorted(doomed):
        readers = view.readers[name]
        if len(readers) != 1 or readers[0].name not in gone or name in view.outputs:
            _check_readers(name, gone, outputs, name in plumbing, view)
    waits = {name for each in doomed | spare for name in view.nodes[each].after}
    after = waits - gone
    followers = view.followers
    awaited = (n for n in doomed if any(f.name not in gone for f in followers.get(n, ())))
    return Region(
        frozenset(doomed),
        frozenset(spare),
        tuple(sorted(after)),
        tuple(sorted(awaited)) if followers else (),
        _device(doomed, view),
        has_flow,
    )


def _divide(match: Match, view: View, outputs: set[Tensor]) -> tuple[set[str], set[str]]:
    doomed, spare = set(match.operations), set(match.extras)
    # What is computed from constants and the inputs' shapes alone may be shared like a constant.
    fixed = {name for name in spare if view.is_constant(name)}
    fixed -= {view.source(tensor)[0] for tensor in match.inputs}
    queue = [view.nodes[name] for name in doomed - {name for name, _ in outputs}]
    while settled := [node for node in queue if _is_fixed(node, fixed, doomed, view)]:
        fixed.update(node.name for node in settled)
        queue = [node for node in queue if node.name not in fixed]
    spare |= doomed & fixed
    doomed -= fixed
    for name in match.extras:
        source = view.behind.get((name, 0))
        if source and source[0] in doomed and source not in outputs:
            doomed.add(name)
    return doomed, spare - doomed


def _is_fixed(node: Node, fixed: set[str], matched: set[str], view: View) -> bool:
    role = view.roles[node.op]
    for tensor in node.inputs:
        source = tensor and view.behind.get(tensor, tensor)[0]
        if source and source not in fixed and (role is not Role.SHAPE or source in matched):
            return False
    return role in (Role.COMPUTE, Role.SHAPE) and view.is_pure(node)


def _plumbing(
    matched: set[str], outer: Context, view: View, flow: Flow, outputs_known: bool
) -> set[str]:
    """Unmatched nodes that only serve a matched loop or branch: anchors, and loose ends."""

    def is_inner(node: Node) -> bool:
        role = view.roles[node.op]
        if role is Role.EXIT:
            # Unlike the others it can be fetched, so it is an output until others are named.
            return outputs_known and view.is_sink(node.name)
        inside = flow.of_tensor((node.name, 0)).is_inside(outer)
        return role in (Role.IDENTITY, Role.SWITCH) and inside

    switches = (view.nodes[name] for name in matched if view.role(name) is Role.SWITCH)
    tested = [tensor for switch in switches for tensor in switch.inputs[-1:] if tensor]
    predicates = {name for t in tested for name in (t[0], view.source(t)[0])}
    found: set[str] = set()
    queue = list(matched)
    for name in queue:
        node = view.nodes[name]
        near = [view.nodes[other] for other in node.after]
        if name in found:
            near += (view.nodes[tensor[0]] for tensor in node.inputs if tensor)
        if flow.of_tensor((name, 0)).is_inside(outer) or name in predicates:
            near += view.readers[name]
        for other in near:
            if other.name not in matched and other.name not in found and is_inner(other):
                found.add(other.name)
                queue.append(other.name)
    return found


def _staying(spare: set[str], doomed: set[str], inputs: Iterable[Tensor], view: View) -> set[str]:
    """The spare nodes that something outside the match needs."""
    queue = [name for name, _ in inputs if name in spare]
    for name in spare:
        readers = view.readers[name]
        # More readers than the match has edges: no need to look at them, however many.
        if name in view.outputs or len(readers) > 8 * (len(spare) + len(doomed)):
            queue.append(name)
            continue
        for reader in (*readers, *view.followers.get(name, ())):
            if reader.name not in doomed and reader.name not in spare:
                queue.append(name)
                break
    staying = set(queue)
    for name in queue:
        needed = spare.intersection(view.needs(view.nodes[name])) - staying
        staying |= needed
        queue += needed
    return staying


def _check_readers(
    name: str, gone: set[str], outputs: set[Tensor], is_plumbing: bool, view: View
) -> None:
    outside = [reader for reader in view.readers[name] if reader.name not in gone]
    lost = [(r.name, t) for r in outside for t in r.inputs + r.captured if t and t[0] == name]
    for reader, tensor in sorted(pair for pair in lost if pair[1] not in outputs):
        reason = f"inner tensor {view.tensor_name(tensor)} is read by {view.describe(reader)}"
        if view.role(reader) is Role.EXIT and view.is_sink(reader):
            reason += ", which nothing reads and so counts as an output until --outputs names them"
        raise Refused(Code.READ_OUTSIDE, reason, reader)
    for port in _fetched_ports(name, is_plumbing, view):
        if (name, port) not in outputs:
            reason = f"inner tensor {view.tensor_name((name, port))} is an output of the model"
            why = "" if name in view.outputs else ", since nothing reads its node"
            raise Refused(Code.MODEL_OUTPUT, reason + why, name)


def _fetched_ports(name: str, is_plumbing: bool, view: View) -> Iterator[int]:
    if name in view.outputs:
        yield from sorted(view.outputs[name])
    elif not is_plumbing and view.is_sink(name):
        yield from range(view.result_count(view.nodes[name]))


def _device(doomed: set[str], view: View) -> str:
    placed = {view.nodes[name].device: name for name in sorted(doomed, reverse=True)}
    placed.pop("", None)
    if len(placed) > 1:
        (first, a), (second, b) = sorted(placed.items())[:2]
        raise Refused(Code.DEVICES, f"{a} is on {first} but {b} is on {second}", b)
    return next(iter(placed), "")
