"""One match's replacement: built, named, wired in, and checked."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusedsl.graph.flow import Flow
from fusedsl.graph.order import fresh_name
from fusedsl.graph.protocol import Facts, NewNode, Tensor
from fusedsl.graph.view import View
from fusedsl.language.terms import Term
from fusedsl.matching.match import Match
from fusedsl.matching.refusals import Code, Refused
from fusedsl.rewriting import contexts, functions
from fusedsl.rewriting.builder import Builder, Built
from fusedsl.rewriting.region import Region


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    match: Match
    region: Region
    nodes: tuple[NewNode, ...]
    main: NewNode
    """The fused node."""


def make_plan(
    match: Match, region: Region, view: View, flow: Flow | None, taken: set[str], runnable: bool
) -> Plan:
    outputs = [output for output in match.rule.outputs if output.name in match.outputs]
    old = [match.outputs[output.name] for output in outputs]
    tensors = match.bindings.tensors
    given: dict[Term, Built] = {
        v: _existing(tensors[v], view) for v in match.rule.inputs if v in tensors
    }
    builder = Builder(
        match.bindings, given, lambda label: fresh_name(f"{old[0][0]}/{label}", taken)
    )
    like = [_existing(tensor, view) for tensor in old]
    results = builder.build([output.built for output in outputs], like)
    for was, now in zip(like, results, strict=True):
        if was.dtype and now.dtype and was.dtype != now.dtype:
            reason = f"{view.tensor_name(was.tensor)} is {was.dtype} and would become {now.dtype}"
            raise Refused(Code.DTYPE, reason, was.tensor[0])

    nodes, new = builder.nodes, [result.tensor for result in results]
    main = next((node for node in reversed(nodes) if node.schema.name == match.rule.op), None)
    if runnable and not functions.attach_bodies(builder):
        fused = [node for node in nodes if node.schema.declared]
        main = functions.wrap_match(match, region, view, fused[-1], results)
        nodes, new = [main], [(main.name, port) for port in range(len(old))]

    nodes = _keep_names(nodes, dict(zip(old, new, strict=True)), view)
    workers = [node for node in nodes if node.values is None and not node.is_alias]
    working = {node.name for node in workers}
    for node in nodes:
        node.device = region.device
        # An output that no new op computes must wait for the control inputs by itself.
        is_idle = node.name in region.doomed and not all(
            t and t[0] in working for t in node.inputs or [None]
        )
        if node.name in working or is_idle:
            node.after = region.after
    main = main or (workers or nodes)[-1]
    if flow:
        contexts.anchor_constants(nodes, match, region, flow)
        contexts.check_branches(nodes, main.name, match, region, view, flow)
    return Plan(match, region, tuple(nodes), main)


def _existing(tensor: Tensor, view: View) -> Built:
    return Built(tensor, view.dtype(tensor), tensor)


def _keep_names(
    nodes: list[NewNode], successors: Mapping[Tensor, Tensor], view: View
) -> list[NewNode]:
    """Make every old output name fetch its new value: by renaming a node, else with an alias."""
    by_name = {node.name: node for node in nodes}
    by_producer: dict[str, dict[int, Tensor]] = {}
    for (name, port), tensor in successors.items():
        by_producer.setdefault(name, {})[port] = tensor

    renamed: dict[str, str] = {}
    aliases = []
    for name, ports in by_producer.items():
        heir = next(iter(ports.values()))[0]
        lines_up = all(tensor == (heir, port) for port, tensor in ports.items())
        if lines_up and heir in by_name and heir not in renamed:
            renamed[heir] = name
        else:
            aliases.append(_alias(name, ports, view))
    for node in (*nodes, *aliases):
        node.inputs = tuple(t and (renamed.get(t[0], t[0]), t[1]) for t in node.inputs)
    for node in nodes:
        node.name = renamed.get(node.name, node.name)
    return nodes + aliases


def _alias(name: str, ports: Mapping[int, Tensor], view: View) -> NewNode:
    # Ports that nothing reads only hold the places of later ones.
    filled = [port if port in ports else max(ports) for port in range(max(ports) + 1)]
    dialect, dtypes = view.dialect, [view.dtype((name, port)) for port in filled]
    schema = dialect.schema(dialect.bundle_op if filled[1:] else dialect.identity_op)
    assert schema is not None
    attributes = {}
    if (port := schema.inputs[0]).type_variable in schema.attributes:
        if None in dtypes:
            raise Refused(Code.UNKNOWN_FACT, f"the dtype of {name} is not known", name)
        attributes[port.type_variable] = tuple(dtypes) if port.mixed else dtypes[0]
    inputs = tuple(ports[port] for port in filled)
    return NewNode(name, schema, inputs, attributes, tuple(map(Facts, dtypes)), is_alias=True)
