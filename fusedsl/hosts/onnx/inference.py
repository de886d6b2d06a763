"""What ONNX adds to inference: its table, named sizes, and the file's notes where that has a gap."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from fusedsl.analysis.inference.engine import TableInference
from fusedsl.analysis.inference.transfer import Transfer, same_shape
from fusedsl.hosts.installed import is_installed
from fusedsl.hosts.onnx import library, structure
from fusedsl.hosts.onnx.attributes import named_shape, value_facts
from fusedsl.hosts.onnx.dtypes import implied_dtypes
from fusedsl.hosts.onnx.protos import FunctionProto
from fusedsl.hosts.onnx.sizes import TABLE, by_the_standard, fill_value
from fusedsl.hosts.weights import Weights
from fusedsl.ir.facts import UNKNOWN, Facts, agree, is_static
from fusedsl.ir.graph import Body, BuiltNode, Node, Value
from fusedsl.ir.knowledge import Sizes
from fusedsl.ir.sizes import Size, Symbol

_NO_NAMES = {"none", "unk", "unknown", "dynamic", "dyn", "any", "null", "dynamicdimension"}
"""What tools write for a size that they know nothing about."""

Infos = Mapping[Body, Mapping[str, Any]]
"""The ValueInfos of each body, by name."""


class OpsetInference(TableInference):
    """For any graph of ONNX's ops."""

    def __init__(self) -> None:
        super().__init__(TABLE)

    def transfer_of(self, node: Node) -> Transfer | None:
        if node.barrier or not node.schema.since:
            return None
        if node.schema.since < 7 and "broadcast" in node.attributes:
            return by_the_standard  # it does not broadcast as NumPy does
        transfer = TABLE.get(node.op, by_the_standard)
        if node.body.label and transfer is not same_shape and _hangs_on_its_caller(node):
            return by_the_standard if node.schema.keeps_shape else None
        return transfer

    def noted_dtype(self, value: Value) -> str | None:
        return fill_value(value.node)[1] if value.node.op == "ConstantOfShape" else None

    def advice(self, value: Value) -> str:
        if is_installed("onnx"):
            return ""
        return "ONNX may be able to tell: install the `onnx` extra of fusedsl"


class OnnxInference(OpsetInference):
    """Serves all the bodies of one model, whose proto must not change meanwhile.

    Tools that edit a model often leave its notes on inner values (`value_info`) stale. So the notes
    are only used for what does not follow from the inputs, and not at all if that contradicts one.
    """

    def __init__(self, model: Any, weights: Weights, protos: Mapping[Body, Any]) -> None:
        """The main graph comes first in `protos`."""
        super().__init__()
        self._model, self._weights, self._protos = model, weights, protos
        self._nodes = {body: list(body.nodes.values()) for body in protos}
        main, infos = next(iter(protos)), {info.name: info for info in model.graph.input}
        self._inputs = {value: infos[value.name] for value in main.parameters}
        # The inputs of a subgraph have notes, and so has an output that other nodes read.
        self._has_inner_notes = any(proto.value_info for proto in protos.values()) or any(
            body.owner or any(value.readers for value in body.results) for body in protos
        )
        self._named: dict[str, Size] = {}
        for value, info in self._inputs.items():
            for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                if _is_a_name(dim.dim_param) and dim.dim_param not in self._named:
                    self._named[dim.dim_param] = self.symbol(value, axis, dim.dim_param)

    def thorough_sizes(self, value: Value) -> Sizes | None:
        """Only a note could put a number to an input's open axis, so mostly ONNX need not be asked."""
        sizes = self.known(value).shape
        if sizes is None or value.is_output or self._has_inner_notes:
            return super().thorough_sizes(value)
        atoms = (size.atom for size in sizes if type(size) is not int)
        is_settled = all(isinstance(atom, Symbol) and atom.tensor in self._inputs for atom in atoms)
        return sizes if is_settled else super().thorough_sizes(value)

    def given_shape(self, value: Value) -> Sizes | None:
        info = self._inputs.get(value)
        return None if info is None else named_shape(info.type, self._named)

    def noted_shape(self, value: Value) -> Sizes | None:
        if value in self._inputs:
            return self.given_shape(value)
        if isinstance(value.node, BuiltNode):
            return value.stated.shape
        info = self._info(self._noted, value)
        # In a function or a loop, a name may stand for another length at each call.
        names = {} if value.node.body.label else self._named
        return None if info is None else named_shape(info.type, names)

    def noted_dtype(self, value: Value) -> str | None:
        return (
            _facts_of(self._inputs.get(value)).dtype
            or super().noted_dtype(value)
            or _facts_of(self._info(self._derived_infos, value)).dtype
            or _facts_of(self._info(self._noted, value)).dtype
            or self._implied.get(value)
        )

    def states_more(self, value: Value, equal: Value) -> bool:
        """Some ops infer wrong shapes from unknown ones, and a runtime then refuses the model."""
        if not is_installed("onnx"):
            return True
        ours, theirs = (
            _facts_of(self._info(self._plain_infos, each.original)).shape or ()
            for each in (value, equal)
        )
        return any(size not in theirs for size in ours if size is not None)

    def value_info(self, value: Value) -> Any:
        """None if nothing is known."""
        derived = self._info(self._derived_infos, value)
        return derived if is_static(_facts_of(derived).shape) else self._info(self._noted, value)

    def _info(self, infos: Infos, value: Value) -> Any:
        return infos.get(value.node.body, {}).get(value.name)

    @cached_property
    def _derived_infos(self) -> Infos:
        return self._infer(with_notes=False)

    @cached_property
    def _plain_infos(self) -> Infos:
        """As a runtime infers them."""
        return self._infer(with_notes=False, follows_values=False)

    @cached_property
    def _noted(self) -> Infos:
        notes = [
            (self._derived_infos[body].get(note.name), note)
            for body, proto in self._protos.items()
            for note in _notes(proto)
        ]
        if not notes or not all(agree(_facts_of(ours), value_facts(note)) for ours, note in notes):
            return self._derived_infos
        return self._infer(with_notes=True)

    @cached_property
    def _implied(self) -> Mapping[Value, str]:
        return {
            v: dtype for nodes in self._nodes.values() for v, dtype in implied_dtypes(nodes).items()
        }

    def _infer(self, *, with_notes: bool, follows_values: bool = True) -> Infos:
        if not is_installed("onnx"):
            return {body: {} for body in self._protos}  # no note is trusted unchecked
        light = self._weights.whole(structure.without_weights(self._model))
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
        # If inference fails, what the file states will have to do.
        inferred = library.inferred_model(light, follows_values=follows_values) or light
        pairs = list(zip(graphs(self._model), graphs(inferred), strict=True))
        results = {id(original): result for original, result in pairs}
        return {
            body: _by_name(results.get(id(proto), proto)) for body, proto in self._protos.items()
        }


def _hangs_on_its_caller(node: Node) -> bool:
    """In a function, an attribute may be a reference to the caller's, which is read as bytes."""
    return any(
        isinstance(node.attributes.get(name), bytes) and attribute.type not in ("tensor", "dtype")
        for name, attribute in node.schema.attributes.items()
    )


def _is_a_name(text: Any) -> bool:
    return isinstance(text, str) and any(map(str.isalpha, text)) and text.lower() not in _NO_NAMES


def _facts_of(info: Any) -> Facts:
    return UNKNOWN if info is None else value_facts(info)


def _notes(proto: Any) -> list[Any]:
    return [] if isinstance(proto, FunctionProto) else [*proto.value_info, *proto.output]


def _by_name(proto: Any) -> dict[str, Any]:
    if isinstance(proto, FunctionProto):
        return {info.name: info for info in proto.value_info}
    return {info.name: info for info in (*proto.value_info, *proto.output, *proto.input)}
