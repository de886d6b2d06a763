"""A GraphDef behind the graph protocol."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from fusedsl.graph.protocol import Edit, Facts, NewNode, Node, Tensor, heirs_of, inherited
from fusedsl.graph.schema import OpSchema
from fusedsl.hosts.model import check_wiring
from fusedsl.hosts.tensorflow.attributes import Attributes, dtype_name, read_shape, read_tensor
from fusedsl.hosts.tensorflow.dialect import tensorflow_dialect
from fusedsl.hosts.tensorflow.nodes import (
    ABSENT,
    OUTPUT_DTYPES,
    Call,
    define,
    make_call,
    write_node,
)
from fusedsl.hosts.tensorflow.references import graph_reference, parse_tensor, set_inputs

_UNKNOWN = Facts()
_SCALAR_SHAPES_SINCE = 22
"""Before this GraphDef version, a placeholder's empty shape meant an unknown one."""
_CLUSTER_ATTRIBUTES = ("_Xla", "_xla", "_tpu")


class NodeGraph:
    """Edits are kept beside the proto until `finish` puts them in."""

    def __init__(
        self,
        field: Any,
        declared: Mapping[str, OpSchema],
        version: int,
        outputs: Iterable[Tensor] = (),
        fed: Collection[str] = (),
    ) -> None:
        self.dialect = tensorflow_dialect()
        self.definitions: dict[str, Any] = {}
        self.added: dict[str, NewNode] = {}
        self.calls: dict[str, Call] = {}
        self.edits: list[Edit] = []
        self.field, self._declared, self._version = field, declared, version
        self._stated: dict[str, Sequence[Facts]] = {}
        self._colocations: dict[str, tuple[str, ...]] = {}
        self._rewired: set[str] = set()
        nodes = self._read(field)
        self.by_name = {node.name: node for node in nodes}
        self._outputs = [tensor for tensor in outputs if tensor[0] in self.by_name]
        for name in fed:
            if name in self.by_name and self.by_name[name].op != "Placeholder":
                self.by_name[name] = self.by_name[name]._replace(opaque=True)
        self._inherit_devices()

    def _read(self, field: Any) -> list[Node]:
        nodes = []
        for definition in field:
            inputs, after = [], []
            for text in definition.input:
                if text[:1] == "^":
                    after.append(text[1:])
                else:
                    inputs.append(parse_tensor(text))
            nodes.append(self._node(definition, inputs, after))
        check_wiring(nodes)
        return nodes

    def _node(self, definition: Any, inputs: Sequence[Tensor | None], after: list[str]) -> Node:
        name, op, attr = definition.name, definition.op, definition.attr
        self.definitions[name] = definition
        if "_class" in attr:
            groups = (text.decode("utf-8", "replace") for text in attr["_class"].list.s)
            self._colocations[name] = tuple(g[5:] for g in groups if g.startswith("loc:@"))
        if op in self._declared and ABSENT in attr:
            absent, given = Attributes(attr)[ABSENT], iter(inputs)
            ports = self._declared[op].inputs
            inputs = [None if p.name in (absent or ()) else next(given, None) for p in ports] + [
                *given
            ]
        return Node(name, op, tuple(inputs), tuple(after), definition.device)

    def _inherit_devices(self) -> None:
        """A node that is colocated with a placed one is placed too."""
        for name, others in self._colocations.items():
            devices = (self.by_name[other].device for other in others if other in self.by_name)
            if not self.by_name[name].device and (device := next(filter(None, devices), "")):
                self.by_name[name] = self.by_name[name]._replace(device=device)

    def nodes(self) -> Sequence[Node]:
        return list(self.by_name.values())

    def outputs(self) -> Iterable[Tensor]:
        return self._outputs

    def attributes(self, name: str) -> Mapping[str, Any]:
        if name in self.added and self.added[name].values is None:
            return self.added[name].attributes
        attributes = Attributes(self.definitions[name].attr) if name in self.definitions else {}
        schema = self._declared.get(self.by_name[name].op) if self._declared else None
        if schema and OUTPUT_DTYPES in attributes:
            implied = {"T", ABSENT} - schema.attributes.keys()
            return {key: attributes[key] for key in attributes if key not in implied}
        return attributes

    def values(self, name: str) -> Sequence[Any] | None:
        node = self.by_name[name]
        dtype, shape = self.facts((name, 0))
        if node.op != "Const" or node.opaque or dtype is None or shape is None:
            return None
        return read_tensor(self.definitions[name].attr["value"].tensor, dtype, shape)

    def facts(self, tensor: Tensor) -> Facts:
        name, port = tensor
        stated = self._stated.get(name)
        if stated is None:
            stated = self._stated[name] = self._read_facts(name)
        return stated[port] if port < len(stated) else _UNKNOWN

    def _read_facts(self, name: str) -> Sequence[Facts]:
        attr, op = self.definitions[name].attr, self.by_name[name].op
        if op == "Const" and "value" in attr:
            value = attr["value"].tensor
            return (
                [Facts(dtype_name(value.dtype), read_shape(value.tensor_shape))]
                if value.dtype
                else ()
            )
        if op == "Placeholder" and "shape" in attr and self._version >= _SCALAR_SHAPES_SINCE:
            # What can be fed is decided by `shape`, which tools edit and leave the rest stale.
            return [Facts(None, read_shape(attr["shape"].shape))]
        if "_output_shapes" not in attr and OUTPUT_DTYPES not in attr:
            return ()
        shapes = attr["_output_shapes"].list.shape if "_output_shapes" in attr else ()
        dtypes = attr[OUTPUT_DTYPES].list.type if OUTPUT_DTYPES in attr else ()
        return [
            Facts(
                dtype_name(dtype) if dtype else None, None if shape is None else read_shape(shape)
            )
            for dtype, shape in zip_longest(dtypes, shapes)
        ]

    def rewrite(self, edits: Sequence[Edit], order: Sequence[str]) -> "NodeGraph":
        heirs = heirs_of(edits)
        made = [entry for edit in edits for entry in self._make(edit)]
        for name in (name for edit in edits for name in edit.removed):
            for table in (
                self.definitions,
                self.added,
                self.calls,
                self._stated,
                self._colocations,
            ):
                table.pop(name, None)
        for node, definition, call, colocations in made:
            name = node.name
            self.by_name[name] = Node(
                name, node.op, node.inputs, node.after, node.device, (), node.is_opaque
            )
            self.definitions[name], self.added[name], self._stated[name] = (
                definition,
                node,
                node.outputs,
            )
            if call:
                self.calls[name] = call
            if colocations:
                self._colocations[name] = colocations
        self.by_name = {name: self.by_name[name] for name in order}
        for waiter in [node for node in self.by_name.values() if node.after]:
            if not heirs.keys().isdisjoint(waiter.after):
                self.by_name[waiter.name] = waiter._replace(after=inherited(waiter.after, heirs))
                self._rewired.add(waiter.name)
        self._update_colocations(heirs, {node.name for node, *_ in made})
        self.edits += edits
        return self

    def _make(self, edit: Edit) -> Iterable[tuple[NewNode, Any, Call | None, tuple[str, ...]]]:
        """The NodeDefs of one edit, made while the nodes that they replace are still there."""
        operations = (name for name in edit.removed if self.by_name[name].op != "Const")
        colocations = (other for name in operations for other in self._colocations.get(name, ()))
        outside = (
            tuple(sorted(set(colocations).difference(edit.removed))) if self._colocations else ()
        )
        old = self.definitions[edit.outputs[0][0]]
        cluster = [key for key in old.attr if key.startswith(_CLUSTER_ATTRIBUTES)]
        for node in edit.added:
            definition = self.field.add()
            write_node(definition, node)
            for key in cluster:
                definition.attr[key].CopyFrom(old.attr[key])
            namesake = self.definitions.get(node.name)
            if namesake is not None and namesake.HasField("experimental_debug_info"):
                definition.experimental_debug_info.CopyFrom(namesake.experimental_debug_info)
            call = define(node, self._original) if node.function else None
            yield node, definition, call, outside

    def _original(self, name: str) -> tuple[Any, Call | None]:
        return self.definitions[name], self.calls.get(name)

    def _update_colocations(self, heirs: Mapping[str, str], new: set[str]) -> None:
        for name, others in self._colocations.items():
            if name in new or not heirs.keys().isdisjoint(others):
                others = self._colocations[name] = inherited(others, heirs)
                groups = self.definitions[name].attr["_class"].list
                kept = [text for text in groups.s if not text.startswith(b"loc:@")]
                groups.s[:] = kept + [f"loc:@{other}".encode() for other in others]

    def finish(self) -> None:
        if not self.edits:
            return
        for name, call in self.calls.items():
            make_call(self.definitions[name], call)
        self._write_inputs()
        # Sorting moves pointers; copying the survivors would copy every weight.
        position = {
            id(self.definitions[n]): i for i, n in enumerate(self.by_name) if n in self.definitions
        }
        self.field.sort(key=lambda definition: position.get(id(definition), len(self.by_name)))
        del self.field[len(position) :]

    def _write_inputs(self) -> None:
        for name in self.added:
            node = self.by_name[name]
            set_inputs(
                self.definitions[name], [self.reference(t) for t in node.inputs if t], node.after
            )
        for name in (self._rewired & self.by_name.keys()) - self.added.keys():
            definition = self.definitions[name]
            data = [text for text in definition.input if text[:1] != "^"]
            set_inputs(definition, data, self.by_name[name].after)

    def reference(self, tensor: Tensor) -> str:
        return graph_reference(tensor)
