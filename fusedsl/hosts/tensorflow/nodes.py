"""Writing new nodes as NodeDefs: bare, or as calls of the functions that make them runnable."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fusedsl.graph.protocol import Function, NewNode, Tensor, argument_name
from fusedsl.hosts.tensorflow.attributes import (
    Attributes,
    dtype_number,
    write_attribute,
    write_tensor,
)
from fusedsl.hosts.tensorflow.dialect import tensorflow_dialect
from fusedsl.hosts.tensorflow.protos import message
from fusedsl.hosts.tensorflow.references import result_labels, set_inputs

ABSENT = "absent_inputs"
OUTPUT_DTYPES = "_output_dtypes"


@dataclass(frozen=True, slots=True)
class Call:
    """What a fused node becomes in a runnable model."""

    function: Any
    callees: tuple["Call", ...]


def write_node(target: Any, node: NewNode) -> None:
    """Everything but the inputs, whose spelling depends on the graph."""
    target.name, target.op = node.name, node.op
    if node.device:
        target.device = node.device
    attr = target.attr
    if node.values is not None:
        dtype, shape = node.outputs[0]
        write_attribute(attr["dtype"], dtype, "dtype")
        write_tensor(attr["value"].tensor, node.values, dtype or "", shape)
        return
    _write_attributes(attr, node)
    if node.schema.declared:
        if node.operand_dtype and "T" not in node.attributes:
            write_attribute(attr["T"], node.operand_dtype, "dtype")
        write_attribute(attr[OUTPUT_DTYPES], [f.dtype or "invalid" for f in node.outputs], "dtypes")
    if any(facts.shape is not None for facts in node.outputs):
        write_attribute(attr["_output_shapes"], [facts.shape for facts in node.outputs], "shapes")


def _write_attributes(attr: Any, node: NewNode) -> None:
    for name, value in node.attributes.items():
        attribute = node.schema.attributes[name]
        # Older releases refuse type attributes that were added since, even at their default.
        if name == "T" or not attribute.derived or value != attribute.default:
            write_attribute(attr[name], value, attribute.type)
    if node.schema.declared:
        given = [*node.inputs, *[None] * len(node.schema.inputs)]
        absent = [port.name for port, t in zip(node.schema.inputs, given, strict=False) if not t]
        if absent:
            write_attribute(attr[ABSENT], absent, "strings")


def define(node: NewNode, original: Callable[[str], tuple[Any, Call | None]]) -> Call:
    """The function of a fused node. `original` gives a node of the graph, for copying."""
    function = node.function
    assert function is not None
    definition = message("FunctionDef")()
    callees, labels = _write_body(definition, function, original)

    def reference(tensor: Tensor) -> str:
        return f"{tensor[0]}:{labels[tensor[0]][tensor[1]]}" if tensor[0] in labels else tensor[0]

    wiring: list[Any] = [*function.nodes, *(copy for _, copy in function.copies)]
    for target, each in zip(definition.node_def, wiring, strict=True):
        set_inputs(target, [reference(tensor) for tensor in each.inputs if tensor], each.after)
    signature = definition.signature
    for index, facts in enumerate(function.arguments):
        signature.input_arg.add(name=argument_name(index), type=dtype_number(facts.dtype or ""))
    for index, (result, facts) in enumerate(zip(function.results, node.outputs, strict=True)):
        signature.output_arg.add(name=f"output_{index}", type=dtype_number(facts.dtype or ""))
        definition.ret[f"output_{index}"] = reference(result)
    schemas = (tensorflow_dialect().schema(target.op) for target in definition.node_def)
    impure = (s is None or not (s.pure or s.name == "PartitionedCall") for s in schemas)
    signature.is_stateful = any(impure)

    definition.attr["_implements"].func.name = node.op
    _write_attributes(definition.attr["_implements"].func.attr, node)
    # Named by its content, so that equal calls share it, in this run or a later one.
    digest = hashlib.sha256(definition.SerializeToString(deterministic=True)).hexdigest()
    signature.name = f"fusedsl_{node.op}_h{digest[:16]}"
    return Call(definition, tuple(callees))


def is_ours(function: Any) -> bool:
    """Whether `define` made it. The name tells, as loaders refuse attributes that they do not know."""
    return "_implements" in function.attr and "fusedsl_" in function.signature.name


def _write_body(
    definition: Any, function: Function, original: Callable[[str], tuple[Any, Call | None]]
) -> tuple[list[Call], Mapping[str, list[str]]]:
    calls = []
    for node in function.nodes:
        write_node(definition.node_def.add(), node)
        calls.append(define(node, original) if node.function else None)
    for name, copy in function.copies:
        source, call = original(name)
        target = definition.node_def.add(name=copy.name, op=source.op)
        for key in source.attr:
            if not key.startswith("_"):
                target.attr[key].CopyFrom(source.attr[key])
        calls.append(call)
    labels = {}
    for target, call in zip(definition.node_def, calls, strict=True):
        if call:
            make_call(target, call)
        schema = tensorflow_dialect().schema(target.op)
        labels[target.name] = result_labels(schema, Attributes(target.attr))
    return [call for call in calls if call], labels


def make_call(target: Any, call: Call) -> None:
    """Turn a bare fused node into a call of its function."""
    signature = call.function.signature
    target.op = "StatefulPartitionedCall" if signature.is_stateful else "PartitionedCall"
    for key in [key for key in target.attr if not key.startswith("_") or key == OUTPUT_DTYPES]:
        del target.attr[key]
    target.attr["f"].func.name = signature.name
    for key, arguments in (("Tin", signature.input_arg), ("Tout", signature.output_arg)):
        target.attr[key].list.SetInParent()
        target.attr[key].list.type.extend(argument.type for argument in arguments)


def add_functions(library: Any, calls: list[Call]) -> None:
    """Add each function that the library lacks, after those that it calls."""
    present = {function.signature.name for function in library.function} if calls else set()

    def add(call: Call) -> None:
        if call.function.signature.name not in present:
            present.add(call.function.signature.name)
            for callee in call.callees:
                add(callee)
            library.function.add().CopyFrom(call.function)

    for call in calls:
        add(call)
