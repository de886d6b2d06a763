"""The shape walk: shapes worked out on demand, from what is upstream of a value.

It follows each operand to its `original`, and so sees the graph as it was before any fusion.
"""

from collections.abc import Callable, Container, Sequence

from fusedsl.hosts.tensorflow.knowledge import MOST_VALUES, NOTHING, Known, either, refined
from fusedsl.hosts.tensorflow.shapes import RULES, Invocation
from fusedsl.ir.facts import Shape, is_static
from fusedsl.ir.graph import Node, Value
from fusedsl.ir.order import postorder
from fusedsl.ir.schema import Role


class ShapeWalk:
    def __init__(
        self, hint: Callable[[Value], Shape | None], distrusted: Container[str] = ()
    ) -> None:
        """`hint` gives what is known of a value's shape from elsewhere.

        Nothing is known of the results of the `distrusted` ops.
        """
        self._hint, self._distrusted = hint, distrusted
        self._inferred: dict[Node, Sequence[Known]] = {}
        self._gaps: set[Node] = set()

    def shape(self, value: Value) -> Shape | None:
        if value.node not in self._inferred:
            self._walk(value.node)
        return self._known(value).shape

    def has_gap(self, value: Value) -> bool:
        """Whether the shape is incomplete, and lies at or behind an op that the table lacks."""
        return not is_static(self.shape(value)) and value.node in self._gaps

    def _known(self, value: Value) -> Known:
        results = self._inferred.get(value.node, ())
        known = results[value.port] if value.port < len(results) else NOTHING
        if value.node.op in self._distrusted:
            return NOTHING
        hint = self._hint(value)
        return known if hint is None or hint == known.shape else refined(known, hint)

    def _walk(self, start: Node) -> None:
        inferred, roots = self._inferred, [start]
        headers: set[Node] = set()

        def unvisited(node: Node) -> list[Node]:
            if node.op not in RULES:
                return []
            sources = [value.original for value in node.inputs if value]
            if node.schema.role is Role.MERGE and any(value.is_back_edge for value in sources):
                headers.add(node)
                roots.extend(v.node for v in sources if v.is_back_edge and v.node not in inferred)
                sources = [value for value in sources if not value.is_back_edge]
            return [value.node for value in sources if value.node not in inferred]

        order = postorder(roots, unvisited)
        for node in order:
            inferred[node] = self._infer(node)
        # Loops start from the hope that their variables keep what is known of them on entry.
        # Each pass gives up what the back edges do not bear out.
        settled = not headers
        while not settled:
            settled = True
            for node in order:
                results = self._infer(node)
                if node in headers:
                    results = [either(inferred[node][0], results[0]), *results[1:]]
                    settled &= results[0] == inferred[node][0]
                inferred[node] = results

    def _infer(self, node: Node) -> Sequence[Known]:
        if node.is_constant:
            return [_constant(node)]
        rule = RULES.get(node.op)
        # What is fed need only fit the static shape, and nothing follows about its values.
        if rule is None or node.schema.declared or (node.barrier and node.op != "Placeholder"):
            if node.inputs or node.result.stated.shape is None:
                self._gaps.add(node)
            return [NOTHING]
        values = [value.original for value in node.inputs if value]
        if len(values) < len(node.inputs):  # a loop that is still being built
            return [NOTHING]
        if node.op == "Merge":
            values = [value for value in values if value.node in self._inferred]
        operands = [self._known(value) for value in values]
        if self._gaps and any(
            value.node in self._gaps and not is_static(known.shape)
            for value, known in zip(values, operands, strict=True)
        ):
            self._gaps.add(node)
        try:
            found = rule(Invocation(node, operands))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return [NOTHING]  # too little is known, or the graph could never run
        return [found] if isinstance(found, Known) else found or [NOTHING]


def _constant(node: Node) -> Known:
    dtype, shape = node.result.stated
    is_small = shape is not None and len(shape) < 2 and (shape or (1,))[0] in range(MOST_VALUES)
    elements = node.elements if dtype in ("int32", "int64") and is_small else None
    return Known(shape, None if elements is None else tuple(elements))
