"""A FunctionDef behind the graph protocol. Its arguments are nodes of the op `_Arg`."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusedsl.graph.protocol import Edit, Facts, Node, Shape, Tensor, heirs_of
from fusedsl.graph.schema import OpSchema
from fusedsl.hosts.model import check_wiring
from fusedsl.hosts.tensorflow.attributes import Attributes, dtype_name, read_shape
from fusedsl.hosts.tensorflow.graph import NodeGraph
from fusedsl.hosts.tensorflow.references import graph_reference, parse_tensor, result_labels


class FunctionGraph(NodeGraph):
    def __init__(self, function: Any, declared: Mapping[str, OpSchema], version: int) -> None:
        self.function = function
        self._labels: dict[str, list[str]] = {}
        self._whole_lists: set[str] = set()
        self._variables: dict[str, Shape | None] = {}
        self._returned: dict[str, Tensor] = {}
        super().__init__(function.node_def, declared, version)
        self._outputs = list(self._returned.values())

    def _read(self, field: Any) -> list[Node]:
        arguments = self._read_arguments()
        definitions = list(field)
        self.definitions.update((definition.name, definition) for definition in definitions)
        nodes = []
        for definition in definitions:
            texts = list(definition.input)
            inputs = [self._parse(text) for text in texts if text[:1] != "^"]
            nodes.append(self._node(definition, inputs, [t[1:] for t in texts if t[:1] == "^"]))
        self._returned = {
            key: self._parse(self.function.ret[key]) for key in sorted(self.function.ret)
        }
        returns = Node("the function's result", "", tuple(self._returned.values()))
        check_wiring(
            [*arguments, *nodes, returns], f" in function `{self.function.signature.name}`"
        )
        # One reference to a whole list of tensors is beyond the protocol, so hands off.
        lists = self._whole_lists
        tangled = lists | {n.name for n in nodes if any(t and t[0] in lists for t in n.inputs)}
        return arguments + [n._replace(opaque=True) if n.name in tangled else n for n in nodes]

    def _read_arguments(self) -> list[Node]:
        function = self.function
        shapes = (
            function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
        )
        for index, argument in enumerate(function.signature.input_arg):
            own = function.arg_attr[index].attr if index in function.arg_attr else {}
            stated = own["_output_shapes"].list.shape if "_output_shapes" in own else ()
            shape = read_shape(stated[0]) if stated else None
            if shape is None and len(shapes) == len(function.signature.input_arg):
                shape = read_shape(shapes[index])
            dtype = dtype_name(argument.type) if argument.type else None
            self._stated[argument.name] = [Facts(dtype, shape)]
            if len(argument.handle_data) == 1:
                self._variables[argument.name] = read_shape(argument.handle_data[0].shape)
        return [
            Node(argument.name, "_Arg", implicit=True) for argument in function.signature.input_arg
        ]

    def _parse(self, text: str) -> Tensor:
        name, _, label = text.partition(":")
        if name not in self.definitions:
            return parse_tensor(text)
        labels = self._labels_of(name)
        if ":" not in label:
            if f"{label}:1" in labels or f"{label}:0" not in labels:
                self._whole_lists.add(name)
            label += ":0"
        if label not in labels:  # of an op that we do not know
            labels.append(label)
        return name, labels.index(label)

    def _labels_of(self, name: str) -> list[str]:
        if name not in self._labels:
            definition = self.definitions[name]
            schema = self.dialect.schema(definition.op)
            if definition.op in self._declared and (
                schema is None or "_output_dtypes" in definition.attr
            ):
                schema = self._declared[definition.op]
            if name in self.added and name not in self.calls:
                schema = self.added[name].schema
            self._labels[name] = result_labels(schema, Attributes(definition.attr))
        return self._labels[name]

    def _read_facts(self, name: str) -> Sequence[Facts]:
        node, stated = self.by_name[name], super()._read_facts(name)
        if not stated and node.op == "ReadVariableOp" and node.inputs and node.inputs[0]:
            return [Facts(None, self._variables.get(node.inputs[0][0]))]
        return stated

    def rewrite(self, edits: Sequence[Edit], order: Sequence[str]) -> "FunctionGraph":
        super().rewrite(edits, order)
        heirs, waits = heirs_of(edits), self.function.control_ret
        for key in [key for key in waits if waits[key] in heirs]:
            waits[key] = heirs[waits[key]]
        return self

    def _write_inputs(self) -> None:
        """A reference spells out its op's output, so readers of a replaced node change too."""
        for name in self.added:
            self._labels.pop(name, None)
        super()._write_inputs()
        for name, node in self.by_name.items():
            for index, tensor in enumerate(filter(None, node.inputs)):
                if tensor[0] in self.added:
                    self.definitions[name].input[index] = self.reference(tensor)
        for key, tensor in self._returned.items():
            if tensor[0] in self.added:
                self.function.ret[key] = self.reference(tensor)

    def reference(self, tensor: Tensor) -> str:
        name, port = tensor
        if name not in self.definitions:
            return graph_reference(tensor)
        return f"{name}:{self._labels_of(name)[port]}"
