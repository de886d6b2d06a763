"""An ONNX graph, subgraph or function behind the graph protocol."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx import FunctionProto

from fusedsl.errors import FuseError, did_you_mean
from fusedsl.graph.order import fresh_name
from fusedsl.graph.protocol import Dialect, Edit, Facts, NewNode, Node, Tensor
from fusedsl.graph.schema import OpSchema
from fusedsl.hosts.onnx import attributes as convert
from fusedsl.hosts.onnx.dtypes import implied_dtypes
from fusedsl.hosts.onnx.nodes import Call, define, make_node
from fusedsl.hosts.onnx.structure import STANDARD_DOMAINS, keep_only, subgraphs

_INPUT = "_Input"


@dataclass(frozen=True, slots=True)
class Shared:
    """What all graphs of one model have in common."""

    declared: Mapping[str, OpSchema]
    taken: set[str]
    """The names of all values and nodes."""
    inferred: Callable[[Any], Mapping[str, Any]]
    """For a graph's proto, the ValueInfos that ONNX's shape inference gives it."""
    folder: Path | None
    can_feed_initializers: bool
    functions: frozenset[str]
    """The local functions that a node without an overload would call."""


def _require_text(*groups: Iterable[Any]) -> None:
    """For a name that is not UTF-8, protobuf gives bytes in place of an error."""
    for group in groups:
        if bytes in map(type, group):
            raise FuseError("the file is damaged: it has a name that is not UTF-8")


class OnnxGraph:
    """Edits are kept beside the proto until `finish` puts them in.

    Inputs, initializers and values of outer graphs appear as implicit nodes.
    """

    def __init__(
        self,
        body: Any,
        label: str | None,
        dialect: Dialect,
        shared: Shared,
        outer: "OnnxGraph | None",
    ) -> None:
        self.body, self.label, self.dialect = body, label, dialect
        self.by_name: dict[str, Node] = {}
        self.producers: dict[str, Tensor] = {}
        self.protos: dict[str, Any] = {}
        self.calls: dict[str, Call] = {}
        self.added: dict[str, NewNode] = {}
        self.children: list[OnnxGraph] = []
        self.free: dict[str, None] = {}
        """The values of outer graphs that it reads."""
        self.pinned = [getattr(output, "name", output) for output in body.output]
        self._shared, self._outer, self._changed = shared, outer, False
        self._tensors: dict[str, Any] = {}
        self._facts: dict[str, Facts] = {}
        self._read()

    def _read(self) -> None:
        body = self.body
        inputs = dict.fromkeys(getattr(info, "name", info) for info in body.input)
        weights = {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
        sparse = dict.fromkeys(each.values.name for each in getattr(body, "sparse_initializer", ()))
        for name in inputs | weights | sparse:
            is_fed = name in inputs and (self._shared.can_feed_initializers or self._outer)
            self._add_implicit(name, None if is_fed else weights.get(name))
        rows = [(node, node.name, tuple(node.output)) for node in body.node]
        _require_text(
            self.by_name, (text for _, name, outputs in rows for text in (name, *outputs))
        )
        counts = Counter(name for _, name, _ in rows)
        outer_names = self._outer.visible if self._outer else {}
        taken = {*counts, *self.by_name}
        names = []
        for node, name, outputs in rows:
            if not name or counts[name] > 1 or name in self.by_name or name in outer_names:
                name = fresh_name(next(filter(None, outputs), node.op_type), taken)
            names.append(name)
            self.protos[name] = node
            for port, value in enumerate(outputs):
                if value and self.producers.setdefault(value, (name, port)) != (name, port):
                    raise FuseError(f"two nodes{self._where} give `{value}`")
            if node.op_type == "Constant" and node.domain in STANDARD_DOMAINS:
                self._tensors[name] = convert.constant_tensor(node)
        for name, (node, _, outputs) in zip(names, rows, strict=True):
            self.by_name[name] = self._node(name, node, outputs)
        for value in self.pinned:
            self._producer(value, "the graph's outputs")
        self.by_name = {n: self.by_name[n] for n in self.free} | self.by_name
        self._shared.taken.update(self.producers, self.by_name)

    @property
    def _where(self) -> str:
        return f" in {self.label}" if self.label else ""

    @property
    def visible(self) -> Mapping[str, Tensor]:
        return ChainMap(self.producers, self._outer.visible) if self._outer else self.producers  # type: ignore[arg-type]

    def _add_implicit(self, value: str, tensor: Any) -> None:
        op = _INPUT if tensor is None else "Constant"
        self.by_name[value] = Node(value, op, output_names=(value,), implicit=True)
        self.producers[value], self._tensors[value] = (value, 0), tensor

    def _node(self, name: str, node: Any, outputs: tuple[str, ...]) -> Node:
        producers, op, domain = self.producers, node.op_type, node.domain
        inputs = [producers.get(value) or self._producer(value, name) for value in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if type(op) is not str or type(domain) is not str:
            _require_text([op, domain])
        nested = []
        if op != "Constant" and node.attribute:
            nested = list(subgraphs(node))
        captured: list[Tensor | None] = []
        for key, body in nested:
            label = "/".join(filter(None, (self.label, name, key)))
            self.children.append(OnnxGraph(body, label, self.dialect, self._shared, self))
            captured += (self._producer(value, name) for value in self.children[-1].free)
        opaque = bool(nested) or self._tensors.get(name, True) is None
        op = op if domain in STANDARD_DOMAINS else f"{domain}:{op}"
        return Node(name, op, tuple(inputs), (), "", tuple(filter(None, captured)), opaque, outputs)

    def _producer(self, value: str, reader: str) -> Tensor | None:
        if value and value not in self.producers:
            _require_text([value])
            outer = self._outer
            if outer is None or value not in outer.visible:
                message = f"`{reader}`{self._where} reads `{value}`, and nothing gives that"
                raise FuseError(message + did_you_mean(value, self.visible))
            source = outer._producer(value, reader)
            self._add_implicit(value, source and outer._tensors.get(source[0]))
            self.free[value] = None
        return self.producers.get(value)

    def family(self) -> Iterator["OnnxGraph"]:
        yield self
        for child in self.children:
            yield from child.family()

    def nodes(self) -> Sequence[Node]:
        return list(self.by_name.values())

    def outputs(self) -> Iterable[Tensor]:
        return [self.producers[value] for value in self.pinned if value]

    def attributes(self, name: str) -> Mapping[str, Any]:
        node = self.protos.get(name)
        if node is None or not node.attribute:
            return {}
        op = self.by_name[name].op
        values = {
            str(a.name): convert.read_attribute(a, is_standard=":" not in op)
            for a in node.attribute
        }
        declared = self._shared.declared.get(op)
        flags = [k for k, a in declared.attributes.items() if a.type == "bool"] if declared else ()
        return values | {key: bool(values[key]) for key in flags if values.get(key) in (0, 1)}

    def values(self, name: str) -> Sequence[Any] | None:
        tensor = self._tensors.get(name)
        return None if tensor is None else convert.read_tensor(tensor, self._shared.folder)

    def value_name(self, tensor: Tensor | None) -> str:
        return self.by_name[tensor[0]].output_names[tensor[1]] if tensor else ""

    def facts(self, tensor: Tensor) -> Facts:
        value = self.by_name[tensor[0]].output_names[tensor[1]]
        facts = self._facts.get(value)
        if facts is None:
            if (constant := self._tensors.get(tensor[0])) is not None:
                facts = convert.tensor_facts(constant)
            else:
                info = self._info(value)
                facts = Facts() if info is None else convert.value_facts(info)
                facts = facts if facts.dtype else Facts(self._implied.get(value), facts.shape)
            self._facts[value] = facts
        return facts

    def _info(self, value: str) -> Any:
        info = self._shared.inferred(self.body).get(value)
        return self._outer._info(value) if info is None and self._outer else info

    @cached_property
    def _implied(self) -> Mapping[str, str]:
        tensors = {name: tensor for name, tensor in self._tensors.items() if tensor is not None}
        stated = {name: convert.tensor_facts(tensor).dtype for name, tensor in tensors.items()}
        found = implied_dtypes(self.by_name.values(), stated, self.dialect)
        return {self.value_name(tensor): dtype for tensor, dtype in found.items()}

    def rewrite(self, edits: Sequence[Edit], order: Sequence[str]) -> "OnnxGraph":
        made = [entry for edit in edits for entry in self._make(edit)]
        for name in (name for edit in edits for name in edit.removed):
            for value in self.by_name.pop(name).output_names:
                self.producers.pop(value, None)
            for table in (self.protos, self.calls, self.added, self._tensors):
                table.pop(name, None)
        for node, proto, call in made:
            outputs = tuple(proto.output)
            self.by_name[node.name] = Node(
                node.name, node.op, node.inputs, (), "", (), node.is_opaque, outputs
            )
            self.protos[node.name], self.added[node.name] = proto, node
            self.producers.update((value, (node.name, port)) for port, value in enumerate(outputs))
            self._facts.update(
                (v, f) for v, f in zip(outputs, node.outputs, strict=False) if v not in self._facts
            )
            if call:
                self.calls[node.name] = call
            if node.values is not None:
                self._tensors[node.name] = proto.attribute[0].t
        self._follow_aliases(edits, order, [node.name for node, _, _ in made])
        self._changed = True
        return self

    def _make(self, edit: Edit) -> Iterator[tuple[NewNode, Any, Call | None]]:
        """Values have names of their own, so an alias is only a node where a value needs two."""
        new = {node.name: node for node in edit.added if not node.is_alias}
        names = {tensor: self.value_name(tensor) for tensor in edit.outputs if tensor[0] in new}
        nodes = list(new.values())
        copies = {}
        for alias in (node for node in edit.added if node.is_alias):
            for port, source in enumerate(alias.inputs):
                if source is None or (alias.name, port) not in edit.outputs:
                    continue
                value = self.value_name((alias.name, port))
                if source[0] in new and source not in names:
                    names[source] = value
                else:
                    name = (
                        alias.name
                        if alias.name not in copies
                        else fresh_name(alias.name, self._shared.taken)
                    )
                    copies[name] = NewNode(
                        name, alias.schema, (source,), {}, alias.outputs[port:][:1]
                    )
                    names[name, 0] = value
        used = {*names, *(tensor for node in (*nodes, *copies.values()) for tensor in node.inputs)}

        def value_of(tensor: Tensor | None) -> str:
            if tensor and tensor[0] in new and tensor not in names:
                names[tensor] = fresh_name("{}:{}".format(*tensor), self._shared.taken)
            return names[tensor] if tensor in names and tensor else self.value_name(tensor)

        for node in (*nodes, *copies.values()):
            if node.op in self._shared.functions and node.function is None:
                cause = (
                    f"the model has a function {node.op}, which a bare node of that op would call"
                )
                raise FuseError(f"{cause}; use --runnable, or give the op another name")
            proto = make_node(node, value_of, used)
            if (namesake := self.protos.get(node.name)) is not None:
                proto.metadata_props.extend(namesake.metadata_props)
                if namesake.doc_string:
                    proto.doc_string = namesake.doc_string
            yield (
                node,
                proto,
                define(node, self._original, self.dialect.opset) if node.function else None,
            )

    def _original(self, name: str) -> tuple[Any, Any, Call | None]:
        return self.protos.get(name), self._tensors.get(name), self.calls.get(name)

    def _follow_aliases(
        self, edits: Sequence[Edit], order: Sequence[str], made: Sequence[str]
    ) -> None:
        """Point the readers of each alias at the node that now gives its value."""
        aliases = {node.name for edit in edits for node in edit.added if node.is_alias}
        extra: dict[str, list[str]] = {}
        for name in set(made).difference(order):
            extra.setdefault(name.rpartition("_")[0], []).append(name)
        names = (each for name in order for each in (name, *extra.get(name, ())))
        self.by_name = {name: self.by_name[name] for name in names if name in self.by_name}
        for name, node in self.by_name.items() if aliases else ():
            if any(tensor and tensor[0] in aliases for tensor in node.inputs + node.captured):
                inputs = tuple(
                    self.producers.get(v) for v in self.protos[name].input[: len(node.inputs)]
                )
                free = (v for child in self.children for v in child.free) if node.captured else ()
                self.by_name[name] = node._replace(
                    inputs=inputs, captured=tuple(self.producers[v] for v in free)
                )

    def finish(self) -> None:
        if not self._changed:
            return
        body, known = self.body, self._shared.inferred(self.body)
        for name in self.added:
            body.node.append(self.protos[name])
            self.protos[name] = body.node[-1]
        position = {id(self.protos[n]): i for i, n in enumerate(self.by_name) if n in self.protos}
        body.node.sort(key=lambda node: position.get(id(node), len(self.by_name)))
        del body.node[len(position) :]
        alive = {*self.producers, *self.free}
        keep_only(body.value_info, alive)
        if isinstance(body, FunctionProto):
            return
        weights = {tensor.name for tensor in body.initializer}
        keep_only(
            body.initializer,
            {
                name
                for name in weights
                if self.producers.get(name) == (name, 0) and name not in self.added
            },
        )
        keep_only(body.input, alive)
        # Inference cannot see through a custom op, so its outputs keep what was known of them.
        stated = {info.name for info in (*body.value_info, *body.output)}
        custom = (self.by_name[name] for name, node in self.added.items() if node.schema.declared)
        values = (value for node in custom for value in node.output_names if value not in stated)
        body.value_info.extend(known[value] for value in values if value in known)
