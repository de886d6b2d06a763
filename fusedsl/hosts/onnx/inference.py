"""Dtypes and shapes in an ONNX model, from ONNX's own shape inference."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from onnx import FunctionProto, TypeProto, defs, helper, shape_inference

from fusedsl.hosts.onnx import structure
from fusedsl.hosts.onnx.attributes import DTYPE_NUMBERS, make_tensor, value_facts
from fusedsl.hosts.onnx.dtypes import implied_dtypes
from fusedsl.hosts.onnx.nodes import make_node
from fusedsl.ir.facts import UNKNOWN, Facts, Shape, agree, is_static
from fusedsl.ir.graph import Body, BuiltNode, Inference, Node, Value
from fusedsl.ir.order import postorder

_SMALL = 64
_ROUNDING_OPS = ("Resize", "Upsample")

Infos = Mapping[Body, Mapping[str, Any]]
"""The ValueInfos of each body, by name."""


class OnnxInference(Inference):
    """Serves all the bodies of one model, whose proto must not change meanwhile.

    Tools that edit a model often leave its notes on inner values (`value_info`) stale. So the notes
    are only used for what does not follow from the inputs, and not at all if that contradicts one.
    """

    def __init__(self, model: Any, protos: Mapping[Body, Any]) -> None:
        self._model, self._protos = model, protos
        self._nodes = {body: list(body.nodes.values()) for body in protos}
        self._facts: dict[Value, Facts] = {}

    def dtype(self, value: Value) -> str | None:
        return (
            self._derived_facts(value).dtype
            or _facts_of(self._info(self._noted, value)).dtype
            or self._implied.get(value)
        )

    def shape(self, value: Value) -> Shape | None:
        return self._derived_facts(value).shape

    def thorough_shape(self, value: Value) -> Shape | None:
        noted = _facts_of(self._info(self._noted, value)).shape
        return self.shape(value) if noted is None else noted

    def derived_shape(self, value: Value) -> Shape | None:
        return None if value.node in self._doubtful else self.shape(value)

    @cached_property
    def _doubtful(self) -> set[Node]:
        """Nodes at or behind a place where inference and a real run may give different sizes."""
        found = [
            node
            for body, nodes in self._nodes.items()
            for node in nodes
            if node.op in _ROUNDING_OPS
            or node.bodies
            or (body.label and node.implicit and not node.is_constant)
            or ("Pool" in node.op and node.attributes.get("ceil_mode"))
        ]
        readers = defaultdict(list)
        for node in (node for nodes in self._nodes.values() for node in nodes):
            for value in node.operands:
                readers[value.original.node].append(node)
        return set(postorder(found, readers.__getitem__))

    def value_info(self, value: Value) -> Any:
        """None if nothing is known."""
        is_complete = is_static(self.shape(value))
        return self._info(self._derived if is_complete else self._noted, value)

    def _derived_facts(self, value: Value) -> Facts:
        if value not in self._facts:
            node = value.node
            if node.is_constant:
                return value.stated
            if isinstance(node, BuiltNode):
                self._infer_built(node)
            else:
                self._facts[value] = _facts_of(self._info(self._derived, value))
        return self._facts.get(value, UNKNOWN)

    def _info(self, infos: Infos, value: Value) -> Any:
        return infos.get(value.node.body, {}).get(value.name)

    @cached_property
    def _derived(self) -> Infos:
        return self._infer(with_notes=False)

    @cached_property
    def _noted(self) -> Infos:
        notes = [
            (self._derived[body].get(note.name), note)
            for body, proto in self._protos.items()
            for note in _notes(proto)
        ]
        if not notes or not all(agree(_facts_of(ours), value_facts(note)) for ours, note in notes):
            return self._derived
        return self._infer(with_notes=True)

    @cached_property
    def _implied(self) -> Mapping[Value, str]:
        return {
            v: dtype for nodes in self._nodes.values() for v, dtype in implied_dtypes(nodes).items()
        }

    def _infer(self, *, with_notes: bool) -> Infos:
        light = structure.without_weights(self._model)
        has_subgraphs = any(body.owner for body in self._protos)

        def graphs(model: Any) -> list[Any]:
            return structure.bodies(model.graph) if has_subgraphs else [model.graph]

        for graph in [] if with_notes else graphs(light):
            del graph.value_info[:]
            for output in graph.output:
                if output.type.HasField("tensor_type"):
                    output.type.tensor_type.ClearField("shape")
        for info in light.graph.input:
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_value < 0:  # means unknown, but inference would compute with it
                    dim.ClearField("dim_value")
        for entry in light.opset_import:
            # Reshape is the same op in opset 14, but only there does it follow a computed shape.
            if entry.domain in structure.STANDARD_DOMAINS and entry.version == 13:
                entry.version = 14
        try:
            inferred = shape_inference.infer_shapes(light, data_prop=True)
        except Exception:  # then what the file states will have to do
            inferred = light
        pairs = list(zip(graphs(self._model), graphs(inferred), strict=True))
        results = {id(original): result for original, result in pairs}
        return {
            body: _by_name(results.get(id(proto), proto)) for body, proto in self._protos.items()
        }

    def _infer_built(self, start: Node) -> None:
        """New nodes are not in the proto, so they go through ONNX's inference one at a time."""

        def unvisited(node: Node) -> list[Node]:
            sources = (value.original for value in node.operands)
            return [
                v.node for v in sources if isinstance(v.node, BuiltNode) and v not in self._facts
            ]

        for node in postorder([start], unvisited):
            assert isinstance(node, BuiltNode)
            shapes = {} if node.is_constant or node.schema.declared else _result_shapes(node)
            for value in node.outputs:
                stated = value.stated
                self._facts[value] = Facts(stated.dtype, shapes.get(value, stated.shape))


def _facts_of(info: Any) -> Facts:
    return UNKNOWN if info is None else value_facts(info)


def _notes(proto: Any) -> list[Any]:
    return [] if isinstance(proto, FunctionProto) else [*proto.value_info, *proto.output]


def _by_name(proto: Any) -> dict[str, Any]:
    if isinstance(proto, FunctionProto):
        return {info.name: info for info in proto.value_info}
    return {info.name: info for info in (*proto.value_info, *proto.output, *proto.input)}


def _result_shapes(node: BuiltNode) -> dict[Value, Shape | None]:
    names = {value: f"v{index}" for index, value in enumerate([*node.operands, *node.outputs])}
    types, constants = {}, {}
    for value in node.operands:
        dtype, shape = value.facts
        known = dtype in DTYPE_NUMBERS
        types[names[value]] = (
            helper.make_tensor_type_proto(DTYPE_NUMBERS[dtype or ""], shape)
            if known
            else TypeProto()
        )
        is_small = is_static(shape) and math.prod(size or 0 for size in shape or ()) <= _SMALL
        if is_small and (elements := value.node.elements) is not None:
            constants[names[value]] = make_tensor(elements, value.facts)
    try:
        schema = defs.get_schema(node.op, node.body.dialect.opset)
        proto = make_node(node, names.__getitem__)
        found = shape_inference.infer_node_outputs(schema, proto, types, constants)
    except Exception:  # too little is known of its operands
        return {}
    return {
        value: value_facts(helper.make_value_info("", found[names[value]])).shape
        for value in node.outputs
        if names[value] in found
    }
