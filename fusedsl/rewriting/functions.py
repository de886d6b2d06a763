"""The runnable form of a fusion: a function that holds the op's body, or the matched nodes."""

from collections.abc import Iterable, Sequence

from fusedsl.graph.order import fresh_name, postorder
from fusedsl.graph.protocol import Facts, Function, NewNode, Node, Tensor, argument_name
from fusedsl.graph.schema import OpSchema, Port, Role
from fusedsl.graph.view import View
from fusedsl.language.terms import Operation
from fusedsl.matching.match import Match
from fusedsl.matching.refusals import Code, Refused
from fusedsl.rewriting.builder import INSIDE, Builder, Built
from fusedsl.rewriting.region import Region


def attach_bodies(builder: Builder) -> bool:
    """Give each fused node its function. False if some op has no body."""
    for term, (node, operands) in builder.made.items():
        if not (isinstance(term, Operation) and term.declared):
            continue
        if term.declared.body is None:
            return False
        inner, results = builder.expand(term)
        if not attach_bodies(inner):
            return False
        for port, facts, result in zip(node.schema.outputs, node.outputs, results, strict=True):
            if facts.dtype not in (None, result.dtype):
                reason = f"the body of {node.schema.name} gives {result.dtype} for `{port.name}`"
                raise Refused(Code.DTYPE, f"{reason}, not {facts.dtype}", span=term.span)
        both = zip(node.outputs, results, strict=True)
        node.outputs = tuple(Facts(result.dtype, facts.shape) for facts, result in both)
        _refuse_references(each.schema for each in inner.nodes)
        _anchor_loop_constants(inner.nodes)
        arguments = tuple(Facts(operand.dtype) for operand in operands if operand)
        node.function = Function(
            arguments, tuple(inner.nodes), (), tuple(r.tensor for r in results)
        )
        _require_dtypes(node)
    return True


def _anchor_loop_constants(nodes: Sequence[NewNode]) -> None:
    """A constant joins a loop's frame by waiting for another operand of the op that reads it."""
    depth: dict[str, int] = {}
    constants = {node.name: node for node in nodes if node.values is not None}
    for node in nodes:
        sources = [tensor[0] for tensor in node.inputs if tensor]
        deepest = max(sources, key=lambda name: depth.get(name, 0), default="")
        if depth.get(deepest):
            for name in constants.keys() & sources:
                constants[name].after = (deepest,)
        step = {Role.ENTER: 1, Role.EXIT: -1}.get(node.schema.role, 0)
        depth[node.name] = depth.get(deepest, 0) + step


def wrap_match(
    match: Match, region: Region, view: View, fused: NewNode, results: Sequence[Built]
) -> NewNode:
    """One node, in place of the whole replacement, whose function holds the matched nodes."""
    inside = (region.doomed | region.spare) - {name for name, _ in match.inputs}
    outputs = list(match.outputs.values())

    def sources(name: str) -> list[str]:
        node = view.nodes[name]
        return [n for n in (*(t[0] for t in node.inputs if t), *node.after) if n in inside]

    nodes = [view.nodes[name] for name in postorder((name for name, _ in outputs), sources)]
    _refuse_references(view.schemas[node.op] for node in nodes)
    read = [t for node in nodes for t in node.inputs if t and t[0] not in inside]
    # Where the replacement is just the fused node, the call can keep that node's very ports.
    as_built = {*read} <= {*fused.inputs} <= {None, *match.inputs} and (
        [result.tensor for result in results] == [(fused.name, i) for i in range(len(results))]
    )
    inputs = fused.inputs if as_built else tuple(dict.fromkeys([*match.inputs, *read]))
    arguments = [tensor for tensor in inputs if tensor]

    # Names by position make the functions of equal matches equal.
    taken = {argument_name(index) for index in range(len(arguments))}
    names = {node.name: fresh_name(INSIDE + node.op.rpartition(":")[2], taken) for node in nodes}

    def inner(tensor: Tensor) -> Tensor:
        if tensor[0] in names:
            return names[tensor[0]], tensor[1]
        return argument_name(arguments.index(tensor)), 0

    def copy(node: Node) -> Node:
        after = tuple(names[name] for name in node.after if name in names)
        return Node(names[node.name], node.op, tuple(t and inner(t) for t in node.inputs), after)

    function = Function(
        tuple(Facts(view.dtype(tensor)) for tensor in arguments),
        (),
        tuple((node.name, copy(node)) for node in nodes),
        tuple(map(inner, outputs)),
    )
    schema = fused.schema
    if not as_built:
        ports = [Port(name) for name in map(argument_name, range(len(inputs)))]
        schema = OpSchema(
            *(schema.name, tuple(ports), tuple(map(Port, match.outputs)), schema.attributes),
            declared=True,
            domain=schema.domain,
        )
    facts = tuple(Facts(view.dtype(tensor), view.facts(tensor).shape) for tensor in outputs)
    node = NewNode(fused.name, schema, inputs, fused.attributes, facts, function=function)
    node.is_opaque = not as_built
    _require_dtypes(node)
    return node


def _refuse_references(schemas: Iterable[OpSchema]) -> None:
    for schema in schemas:
        if any(port.mutable for port in schema.inputs + schema.outputs):
            reason = f"{schema.name} works on a reference to a variable, and a function cannot"
            raise Refused(Code.DTYPE, reason)


def _require_dtypes(node: NewNode) -> None:
    assert node.function is not None
    if not all(facts.dtype for facts in (*node.function.arguments, *node.outputs)):
        reason = f"a runnable {node.schema.name} needs the dtypes of its inputs and outputs"
        raise Refused(Code.UNKNOWN_FACT, f"{reason}, and not all are known")
