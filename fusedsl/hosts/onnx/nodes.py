"""Writing new nodes as NodeProtos, and the local functions that make them runnable."""

import hashlib
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

from onnx import FunctionProto, NodeProto, helper

from fusedsl.graph.protocol import NewNode, Tensor, argument_name
from fusedsl.hosts.onnx.attributes import make_attribute, make_tensor
from fusedsl.hosts.onnx.structure import STANDARD_DOMAINS, raise_ir_version

OURS = "The body of a fused op, made by fusedsl."
_FUNCTIONS_SINCE, _OVERLOADS_SINCE = 8, 10


@dataclass(frozen=True, slots=True)
class Call:
    function: Any
    callees: tuple[tuple[int, "Call"], ...]
    """Each with the index of the node that calls it."""


def make_node(node: NewNode, value_of: Callable[[Tensor | None], str], used: Container[Any]) -> Any:
    schema, count = node.schema, len(node.outputs)
    while 1 < count <= len(schema.outputs) and schema.outputs[count - 1].optional:
        if (node.name, count - 1) in used:
            break
        count -= 1
    proto = NodeProto(name=node.name, op_type=schema.name, input=map(value_of, node.inputs))
    proto.output.extend(value_of((node.name, port)) for port in range(count))
    if schema.domain:
        proto.domain = schema.domain
    for name, value in node.attributes.items():
        proto.attribute.append(make_attribute(name, value, schema.attributes[name].type))
    if node.values is not None:
        proto.attribute.append(
            helper.make_attribute("value", make_tensor(node.values, node.outputs[0]))
        )
    return proto


def define(
    node: NewNode, original: Callable[[str], tuple[Any, Any, Call | None]], opset: int
) -> Call:
    """`original` gives a node of the graph: its proto, its tensor if constant, and its call."""
    function = node.function
    assert function is not None

    def value_of(tensor: Tensor | None) -> str:
        return "{}_out{}".format(*tensor) if tensor else ""

    used = {*function.results, *(tensor for inner in function.nodes for tensor in inner.inputs)}
    protos = [make_node(inner, value_of, used) for inner in function.nodes]
    calls = [define(inner, original, opset) if inner.function else None for inner in function.nodes]
    for name, copy in function.copies:
        source, tensor, call = original(name)
        if tensor is not None:
            source = helper.make_node("Constant", [], [""], value=tensor)
            source.attribute[0].t.ClearField("name")
        outputs = [value_of((copy.name, port)) for port in range(len(source.output))]
        proto = helper.make_node(
            source.op_type, [*map(value_of, copy.inputs)], outputs, domain=source.domain
        )
        proto.attribute.extend(source.attribute)
        if source.overload:
            proto.overload = source.overload
        protos.append(proto)
        calls.append(call)
    results = [f"output_{index}" for index in range(len(function.results))]
    for result, name in zip(function.results, results, strict=True):
        protos.append(helper.make_node("Identity", [value_of(result)], [name]))

    given = iter(range(len(node.inputs)))
    inputs = [
        value_of((argument_name(next(given)), 0)) if t else f"absent_{i}"
        for i, t in enumerate(node.inputs)
    ]
    domains = sorted({proto.domain for proto in protos}.difference(STANDARD_DOMAINS))
    imports = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(domain, 1) for domain in domains),
    ]
    definition = helper.make_function(
        node.schema.domain,
        node.schema.name,
        inputs,
        results,
        protos,
        imports,
        [*node.attributes],
        doc_string=OURS,
    )
    return Call(definition, tuple((index, call) for index, call in enumerate(calls) if call))


def add_functions(model: Any, callers: Iterable[tuple[Any, Call]]) -> None:
    """Equal functions are shared. Unequal ones of one op are told apart as overloads."""
    versions = {entry.domain: entry.version for entry in model.opset_import}
    present = {(f.domain, f.name, f.overload): f for f in model.functions}

    def add(caller: Any, call: Call) -> None:
        function = FunctionProto()
        function.CopyFrom(call.function)
        for index, callee in call.callees:
            add(function.node[index], callee)
        for entry in function.opset_import[1:]:
            entry.version = versions.get(entry.domain, 1)
        if present.get((function.domain, function.name, ""), function) != function:
            digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
            caller.overload = function.overload = f"h{digest[:16]}"
        key = function.domain, function.name, function.overload
        if key not in present:
            present[key] = function
            model.functions.append(function)
            import_domain(model, function.domain)
            raise_ir_version(model, _OVERLOADS_SINCE if function.overload else _FUNCTIONS_SINCE)

    for caller, call in callers:
        add(caller, call)


def import_domain(owner: Any, domain: str, version: int = 1) -> None:
    """`owner` is a model or a function."""
    if all(entry.domain != domain for entry in owner.opset_import):
        owner.opset_import.add(domain=domain, version=version)
