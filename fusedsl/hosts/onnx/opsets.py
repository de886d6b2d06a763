"""Moving a model to another opset with ONNX's converter, and keeping all that it would drop."""

import re
from typing import Any

from onnx import ValueInfoProto, defs, helper, version_converter

from fusedsl.errors import FuseError
from fusedsl.hosts.onnx.schemas import installed_schema
from fusedsl.hosts.onnx.structure import (
    STANDARD_DOMAINS,
    bodies,
    opset_of,
    raise_ir_version,
    without_weights,
)


def convert_opset(model: Any, opset: int) -> None:
    if not 0 < opset <= defs.onnx_opset_version():
        raise FuseError(
            f"there is no opset {opset}; this ONNX has 1 to {defs.onnx_opset_version()}"
        )
    if opset_of(model) == opset:
        return
    light = without_weights(model)
    del light.functions[:]
    converted = _converted(light, opset, "the model").graph
    _take_nodes(model.graph, converted)
    old = {tensor.name for tensor in model.graph.initializer}
    added = [tensor for tensor in converted.initializer if tensor.name not in old]
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
    raise_ir_version(model, max(needed, 4 if added else 0))
    model.graph.initializer.extend(added)
    for function in model.functions:
        _convert_function(function, opset)
    _set_opset(model, opset)


def _convert_function(function: Any, opset: int) -> None:
    """The converter takes only graphs, so a function whose ops have changed goes in as one."""
    nodes = [node for body in bodies(function) for node in body.node]
    standard = [node for node in nodes if node.domain in STANDARD_DOMAINS]
    if any(_form(n.op_type, opset_of(function)) != _form(n.op_type, opset) for n in standard):
        what = f"function {function.name}"
        open_nodes = {
            n.output[0]: n for n in nodes if n.output and any(a.ref_attr_name for a in n.attribute)
        }
        for node in open_nodes.values():
            if _form(node.op_type, opset_of(function)) != _form(node.op_type, opset):
                cause = f"its {node.op_type} has changed, and takes an attribute from the caller"
                raise FuseError(f"cannot convert {what} to opset {opset}: {cause}")
        inputs = [ValueInfoProto(name=name) for name in function.input]
        outputs = [ValueInfoProto(name=name) for name in function.output]
        graph = helper.make_graph(function.node, function.name, inputs, outputs)
        stand_in = helper.make_model(graph, opset_imports=function.opset_import)
        converted = _converted(stand_in, opset, what).graph
        for node in (node for body in bodies(converted) for node in body.node):
            if node.output and node.output[0] in open_nodes:
                node.CopyFrom(open_nodes[node.output[0]])
        for tensor in converted.initializer:
            converted.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        _take_nodes(function, converted)
    _set_opset(function, opset)


def _form(op: str, opset: int) -> Any:
    """What a node of this op looks like. Most revisions only add dtypes, and leave it alone."""
    schema = installed_schema(op, opset)
    return schema and ([(p.name, p.optional) for p in schema.inputs], schema.attributes)


def _converted(model: Any, opset: int, what: str) -> Any:
    try:
        return version_converter.convert_version(model, opset)
    except Exception as error:  # the converter's C++ has several ways to fail
        cause = re.sub(r"^.*failed: ", "", " ".join(str(error).split()))[:300]
        raise FuseError(f"cannot convert {what} to opset {opset}: {cause}") from None


def _take_nodes(body: Any, converted: Any) -> None:
    """The converter loses what nodes say about themselves, so that is put back."""
    old = {tuple(node.output): node for each in bodies(body) for node in each.node}
    for node in (node for each in bodies(converted) for node in each.node):
        before = old.get(tuple(node.output))
        if before is None:
            continue
        if (
            before.domain not in STANDARD_DOMAINS
            and not bodies(helper.make_graph([before], "", [], []))[1:]
        ):
            node.CopyFrom(before)
        elif before.metadata_props and not node.metadata_props:
            node.metadata_props.extend(before.metadata_props)
    del body.node[:]
    body.node.extend(converted.node)


def _set_opset(owner: Any, opset: int) -> None:
    for entry in owner.opset_import:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = opset
