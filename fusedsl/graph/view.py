"""An index over one state of a graph: who reads what, and what lies behind an Identity."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Facts, Graph, Inference, Node, Tensor
from fusedsl.graph.schema import OpSchema, Role


class View:
    def __init__(
        self,
        graph: Graph,
        named_outputs: Iterable[Tensor] = (),
        declared: Mapping[str, OpSchema] = MappingProxyType({}),
    ) -> None:
        """`declared` holds the schemas of fused ops that the dialect does not know."""
        self.graph = graph
        self.dialect = graph.dialect
        self.nodes = {node.name: node for node in graph.nodes()}
        self.by_op: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            self.by_op[node.op].append(node)
        self.by_op = dict(self.by_op)
        self.schemas = {
            op: self.dialect.schema(op) or declared.get(op) or OpSchema(op) for op in self.by_op
        }
        self.roles = {op: schema.role for op, schema in self.schemas.items()}
        self.outputs: dict[str, set[int]] = {}
        for name, port in (*graph.outputs(), *named_outputs):
            self.outputs.setdefault(name, set()).add(port)
        self._variable_ops = {
            op for op, schema in self.schemas.items() if any(p.mutable for p in schema.outputs)
        }
        self._string_ops = {
            op
            for op, s in self.schemas.items()
            if any("string" in d for d in s.allowed_dtypes.values())
        }
        self._constants: dict[str, tuple[Facts, Sequence[Any] | None]] = {}
        self._looks: dict[str, tuple[Hashable, list[str]]] = {}
        self.memo: dict[Hashable, Any] = {}
        """For others to keep what they have worked out about this state of the graph."""
        self.behind = self._look_through_identities()
        """For the output of each plain Identity, the tensor at the start of its chain."""

    def _look_through_identities(self) -> dict[Tensor, Tensor]:
        step = {
            (node.name, 0): node.inputs[0]
            for op, role in self.roles.items()
            if role is Role.IDENTITY
            for node in self.by_op[op]
            if len(node.inputs) == 1 and node.inputs[0] and self.is_pure(node)
        }
        behind: dict[Tensor, Tensor] = {}
        for tensor in step:
            chain: dict[Tensor, None] = {}
            while tensor in step and tensor not in behind:
                if tensor in chain:
                    raise FuseError(f"node `{tensor[0]}` is its own input, through Identity nodes")
                chain[tensor] = None
                tensor = step[tensor]
            behind.update(dict.fromkeys(chain, behind.get(tensor, tensor)))
        return behind

    def source(self, tensor: Tensor) -> Tensor:
        return self.behind.get(tensor, tensor)

    def identities(self, tensor: Tensor) -> Iterator[str]:
        """The Identity nodes between `tensor` and its source."""
        current: Tensor | None = tensor
        while current is not None and current in self.behind:
            yield current[0]
            current = self.nodes[current[0]].inputs[0]

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        """For each node, those that read its data, once per edge."""
        readers: dict[str, list[Node]] = {name: [] for name in self.nodes}
        for node in self.nodes.values():
            for tensor in node.inputs + node.captured:
                if tensor:
                    readers[tensor[0]].append(node)
        return readers

    @cached_property
    def followers(self) -> Mapping[str, list[Node]]:
        """For each node that is a control input, those that wait for it."""
        followers = defaultdict(list)
        for node in self.nodes.values():
            for name in node.after:
                followers[name].append(node)
        return dict(followers)

    def is_sink(self, name: str) -> bool:
        return not self.readers[name] and name not in self.followers

    def role(self, name: str) -> Role:
        return self.roles[self.nodes[name].op]

    def result_count(self, node: Node) -> int:
        if node.output_names:
            return len(node.output_names)
        ports = self.schemas[node.op].result_ports(self.graph.attributes(node.name))
        return 1 if ports is None else len(ports)

    def needs(self, node: Node) -> list[str]:
        """The nodes that must run before `node`. A loop's back edge does not count."""
        names = [tensor[0] for tensor in node.inputs + node.captured if tensor]
        if self.roles[node.op] is Role.MERGE:
            names = [name for name in names if self.role(name) is not Role.NEXT_ITERATION]
        return names + list(node.after) if node.after else names

    def sorted_names(self) -> list[str]:
        """Each node after those that it needs."""
        return postorder(self.nodes, lambda name: self.needs(self.nodes[name]))

    def is_pure(self, node: Node) -> bool:
        """Whether an equal node with equal operands is sure to give the same value."""
        if node.opaque or node.captured or not self.schemas[node.op].pure:
            return False
        return not self._variable_ops or not any(
            tensor and self.nodes[tensor[0]].op in self._variable_ops for tensor in node.inputs
        )

    def sees_variable(self, node: Node) -> bool:
        """Whether it reads an Identity of a variable, which shares the variable's memory."""
        sources = (self.nodes[self.source(t)[0]] for t in node.inputs if t and self._variable_ops)
        return any(self.roles[s.op] is Role.IDENTITY and not self.is_pure(s) for s in sources)

    def commutes(self, node: Node) -> bool:
        if not self.schemas[node.op].commutative or len(node.inputs) != 2:
            return False
        return node.op not in self._string_ops or self.dtype((node.name, 0)) not in ("string", None)

    def is_constant(self, name: str) -> bool:
        node = self.nodes[name]
        return self.roles[node.op] is Role.CONSTANT and not node.opaque

    def constant_facts(self, name: str) -> Facts:
        if name not in self._constants:
            self._constants[name] = self.graph.facts((name, 0)), None
        return self._constants[name][0]

    def values(self, name: str) -> Sequence[Any] | None:
        """A constant's elements. Look at `constant_facts` first: this decodes them all."""
        facts = self.constant_facts(name)
        values = self._constants[name][1]
        if values is None:
            values = self.graph.values(name)
            self._constants[name] = facts, values
        return values

    def settings(self, node: Node, schema: OpSchema | None = None) -> dict[str, Any]:
        """The attributes that say what a node computes: not derived, private or at the default."""
        attributes = self.graph.attributes(node.name)
        known = (schema or self.schemas[node.op]).attributes
        settings = {}
        for name in attributes:
            attribute = known.get(name)
            if attribute is None:
                if not name.startswith("_"):
                    settings[name] = attributes[name]
            elif not attribute.derived:
                value = attributes[name]
                if attribute.required or value != attribute.default:
                    settings[name] = value
        return settings

    def look(self, name: str) -> tuple[Hashable, list[str]]:
        """All that a search can see of a node but names, and the names of its operands."""
        known = self._looks.get(name)
        if known is None:
            node = self.nodes[name]
            settings, inputs = self.settings(node), node.inputs
            look = (
                *(node.op, node.opaque, len(node.output_names), (name, 0) in self.behind),
                *(self.commutes(node), repr(sorted(settings.items())) if settings else ""),
                *[tensor and tensor[1] for tensor in inputs],
            )
            known = self._looks[name] = look, [tensor[0] for tensor in inputs if tensor]
        return known

    @cached_property
    def inference(self) -> Inference | None:
        return self.dialect.infer(self.graph, self.nodes) if self.dialect.infer else None

    def facts(self, tensor: Tensor) -> Facts:
        return (self.inference or self.graph).facts(tensor)

    def dtype(self, tensor: Tensor) -> str | None:
        return self.inference.dtype(tensor) if self.inference else self.graph.facts(tensor).dtype

    def tensor_name(self, tensor: Tensor) -> str:
        name, port = tensor
        names = self.nodes[name].output_names if name in self.nodes else ()
        return names[port] if port < len(names) else f"{name}:{port}"

    def describe(self, name: str) -> str:
        return f"{name} ({self.nodes[name].op})"
