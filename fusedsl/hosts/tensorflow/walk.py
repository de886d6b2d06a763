"""The shape walk: facts worked out on demand, from what is upstream of a tensor."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec

from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Facts, Graph, Node, Shape, Tensor
from fusedsl.hosts.tensorflow.knowledge import MOST_VALUES, NOTHING, Known, either, refined
from fusedsl.hosts.tensorflow.shapes import RULES, Call


class ShapeWalk:
    def __init__(self, graph: Graph, nodes: Mapping[str, Node]) -> None:
        self._graph, self._nodes = graph, nodes
        self._known: dict[str, Sequence[Known]] = {}
        self._gaps: set[str] = set()
        """Nodes at or behind an op that the table lacks: there TensorFlow may know more."""
        self._from_tensorflow: Mapping[str, Sequence[Shape | None]] | None = None
        self._facts: dict[Tensor, Facts] = {}
        self._dtypes: dict[Tensor, str | None] = {}

    def facts(self, tensor: Tensor) -> Facts:
        facts = self._facts.get(tensor)
        if facts is None:
            if tensor[0] not in self._known:
                self._walk(tensor[0])
            facts = self._facts[tensor] = Facts(self.dtype(tensor), self._at(tensor).shape)
        return facts

    def dtype(self, tensor: Tensor) -> str | None:
        if tensor not in self._dtypes:
            self._dtypes[tensor] = self._own_dtype(tensor) or self._read_as.get(tensor)
        return self._dtypes[tensor]

    def dig(self, tensor: Tensor) -> bool:
        if (
            self._from_tensorflow is not None
            or tensor[0] not in self._gaps
            or not _has_tensorflow()
        ):
            return False
        from fusedsl.hosts.tensorflow.inference import infer_shapes

        self._from_tensorflow = infer_shapes(self._graph, self._nodes, self.facts)
        self._known, self._gaps, self._facts = {}, set(), {}
        return True

    def advice(self, tensor: Tensor) -> str:
        if tensor[0] in self._gaps and not _has_tensorflow():
            return "TensorFlow may be able to tell: install the `tensorflow` extra of fusedsl"
        return ""

    def _own_dtype(self, tensor: Tensor) -> str | None:
        """As stated, or as an attribute says, or else that of an operand of the same type."""
        graph, dtype = self._graph, None
        trail: dict[Tensor, None] = {}
        while tensor not in trail and not (
            dtype := self._dtypes.get(tensor) or graph.facts(tensor).dtype
        ):
            trail[tensor] = None
            node, attributes = self._nodes[tensor[0]], graph.attributes(tensor[0])
            schema = graph.dialect.schema(node.op)
            ports = (schema.result_ports(attributes) or ()) if schema else ()
            if schema is None or tensor[1] >= len(ports):
                break
            variable, dtype = ports[tensor[1]].type_variable, ports[tensor[1]].dtype or None
            if not variable or variable in attributes:
                break
            operands = zip(node.inputs, schema.operand_ports(len(node.inputs)), strict=False)
            source = next((t for t, port in operands if port.type_variable == variable), None)
            if source is None:
                break
            tensor = source
        if dtype:
            self._dtypes.update(dict.fromkeys(trail, dtype))
        return dtype

    @cached_property
    def _read_as(self) -> dict[Tensor, str]:
        """The dtypes that the readers of unknown ops expect."""
        schema_of, dtypes = self._graph.dialect.schema, {}
        for node in self._nodes.values():
            schema = schema_of(node.op)
            ports = schema.operand_ports(len(node.inputs)) if schema else ()
            for tensor, port in zip(node.inputs, ports, strict=False):
                if schema and tensor and schema_of(self._nodes[tensor[0]].op) is None:
                    attributes = self._graph.attributes(node.name)
                    dtype = port.dtype or schema.value_of(port.type_variable, attributes)
                    if isinstance(dtype, str):
                        dtypes[tensor] = dtype
        return dtypes

    def _at(self, tensor: Tensor | None) -> Known:
        if tensor is None:
            return NOTHING
        results = self._known.get(tensor[0])
        if results is None:  # a node without inputs is left until it is needed
            node = self._nodes[tensor[0]]
            results = () if node.inputs else self._known.setdefault(node.name, self._infer(node))
        return results[tensor[1]] if tensor[1] < len(results) else NOTHING

    def _walk(self, name: str) -> None:
        nodes, known = self._nodes, self._known
        roots: list[str] = [name]
        headers: set[str] = set()

        def needs(name: str) -> list[str]:
            node = nodes[name]
            sources = [t[0] for t in node.inputs if t and t[0] not in known and nodes[t[0]].inputs]
            if node.op == "Merge":
                back = [source for source in sources if nodes[source].op == "NextIteration"]
                roots.extend(back)
                headers.update([name] if back else [])
                return [source for source in sources if source not in back]
            return sources if node.op in RULES else []

        order = postorder(roots, needs)
        for each in order:
            known[each] = self._infer(nodes[each])
        # Loops start from the hope that their variables keep what is known of them on entry.
        # Each pass gives up what the back edges do not bear out.
        settled = not headers
        while not settled:
            settled = True
            for each in order:
                results = self._infer(nodes[each])
                if each in headers:
                    results = [either(known[each][0], results[0]), *results[1:]]
                    settled &= results[0] == known[each][0]
                known[each] = results

    def _infer(self, node: Node) -> Sequence[Known]:
        name, graph = node.name, self._graph
        stated = graph.facts((name, 0))
        if node.op == "Const" and not node.opaque:
            return [self._constant(name, stated)]
        results: Sequence[Known] = ()
        rule = RULES.get(node.op)
        if node.opaque and node.op != "Placeholder":
            # What is fed need only fit the static shape, and nothing follows about its values.
            self._gaps.add(name)
        elif rule is None:
            self._gaps.update([name] if node.inputs or stated.shape is None else [])
        else:
            live = [t for t in node.inputs if t and (node.op != "Merge" or self._is_ready(t[0]))]
            operands = [self._at(tensor) for tensor in live]
            if self._gaps and any(t[0] in self._gaps for t in live):
                self._gaps.add(name)
            try:
                found = rule(Call(node, operands, graph))
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                found = NOTHING  # too little is known, or the graph could never run
            results = [found] if isinstance(found, Known) else found
        if (
            stated.shape is None
            and len(results) == 1
            and self._from_tensorflow is None
            and not self._gaps
        ):
            return results
        return self._with_stated(name, results or [NOTHING], stated)

    def _is_ready(self, name: str) -> bool:
        """False for a back edge that the walk has yet to reach."""
        return name in self._known or not self._nodes[name].inputs

    def _with_stated(self, name: str, results: Sequence[Known], first: Facts) -> Sequence[Known]:
        stated = [first.shape]
        while True:
            facts = self._graph.facts((name, len(stated)))
            if len(stated) >= len(results) and facts == Facts():
                break
            stated.append(facts.shape)
        theirs = (self._from_tensorflow or {}).get(name, ())
        merged = [*results, *[NOTHING] * (max(len(stated), len(theirs)) - len(results))]
        for shapes in (stated, theirs):
            for port, shape in enumerate(shapes):
                if shape is not None:
                    merged[port] = refined(merged[port], shape)
        if all(each.shape is not None and None not in each.shape for each in merged):
            self._gaps.discard(name)
        return merged

    def _constant(self, name: str, facts: Facts) -> Known:
        dtype, shape = facts
        is_small = shape is not None and len(shape) < 2 and (shape or (1,))[0] in range(MOST_VALUES)
        values = self._graph.values(name) if is_small and dtype in ("int32", "int64") else None
        return Known(shape, None if values is None else tuple(values))


def _has_tensorflow() -> bool:
    try:
        return find_spec("tensorflow") is not None
    except (ImportError, ValueError):
        return False
