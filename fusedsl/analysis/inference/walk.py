"""The walk: what is known of a value, worked out on demand from what is upstream of it.

It follows each operand to its `original`, and so sees the graph as it was before any fusion.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fusedsl.analysis.inference import contents
from fusedsl.analysis.inference.transfer import Application, Transfer, clash, merged, one_of
from fusedsl.ir.graph import Node, Value
from fusedsl.ir.knowledge import NOTHING, Known, Sizes
from fusedsl.ir.order import postorder
from fusedsl.ir.schema import Role
from fusedsl.ir.sizes import Polynomial, Size, is_at_most, maximum

_MOST_COMPLEX = 24
"""Atoms in one size. A size with more starts afresh as an unknown, so that depth costs nothing."""
_MERGE, _INT = Role.MERGE, frozenset([int])


class Walk:
    def __init__(
        self,
        transfer_of: Callable[[Node], Transfer | None],
        note: Callable[[Value], Sizes | None],
        symbol: Callable[[Value, int], Size],
        *,
        prefers_notes: bool = False,
        finds_gaps: bool = False,
    ) -> None:
        """`note` gives what is said of a value's shape elsewhere.

        It is asked for what does not follow from the operands. With `prefers_notes`, its numbers
        also take the place of sizes that do follow, but are no numbers. `has_gap` needs `finds_gaps`.
        """
        self._transfer_of, self._note, self._symbol = transfer_of, note, symbol
        self._prefers_notes, self._finds_gaps = prefers_notes, finds_gaps
        self._results: dict[Node, Sequence[Known]] = {}
        self._gaps: set[Node] = set()

    def known(self, value: Value) -> Known:
        results = self._results.get(value.node)
        if results is None:
            self._walk(value.node)
            results = self._results[value.node]
        return results[value.port] if value.port < len(results) else self._complete(value, NOTHING)

    def has_gap(self, value: Value) -> bool:
        """Whether the shape is incomplete, and lies at or behind an op that the table lacks."""
        return not _is_static(self.known(value).shape) and value.node in self._gaps

    def _walk(self, start: Node) -> None:
        results, roots = self._results, [start]
        if not start.inputs:
            results[start] = self._infer(start)
            return
        headers: set[Node] = set()

        def unvisited(node: Node) -> list[Node]:
            if not node.inputs:
                return []
            sources = [value.original for value in node.inputs if value]
            if node.schema.role is _MERGE and any(value.is_back_edge for value in sources):
                headers.add(node)
                roots.extend(v.node for v in sources if v.is_back_edge and v.node not in results)
                sources = [value for value in sources if not value.is_back_edge]
            return [value.node for value in sources if value.node not in results]

        order = postorder(roots, unvisited)
        for node in order:
            results[node] = self._infer(node)
        # Loops start from the hope that their variables keep what is known of them on entry.
        # Each pass gives up what the back edges do not bear out.
        settled = not headers
        while not settled:
            settled = True
            for node in order:
                found = self._infer(node)
                if node in headers:
                    found[0] = self._complete(node.result, one_of(results[node][0], found[0]))
                    settled &= found[0] == results[node][0]
                results[node] = found

    def _infer(self, node: Node) -> list[Known]:
        if node.is_constant:
            known = contents.of_constant(node)
            return [known if _is_static(known.shape) else self._complete(node.result, known)]
        transfer = self._transfer_of(node)
        if transfer is None:
            if node.inputs or node.result.stated.shape is None:
                self._gaps.add(node)
            return [self._complete(node.result, NOTHING)]
        values, done = [value and value.original for value in node.inputs], self._results
        if node.schema.role is _MERGE:
            values = [value for value in values if not value or value.node in done]
        operands = [self.known(v) if v and v.node in done else NOTHING for v in values]
        if self._finds_gaps and any(
            value and value.node in self._gaps and not _is_static(known.shape)
            for value, known in zip(values, operands, strict=True)
        ):
            self._gaps.add(node)
        try:
            found = transfer(Application(node, operands, self._symbol))
            if isinstance(found, Known):
                return [self._complete(node.result, found, operands)]
            return [
                self._complete(node.output(port), known, operands)
                for port, known in enumerate(found or [NOTHING])
            ]
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return [self._complete(node.result, NOTHING)]  # too little is known, or it cannot run

    def _complete(self, value: Value, known: Known, operands: Sequence[Known] = ()) -> Known:
        """With the contents that follow from its effect, and a symbol for each unknown size."""
        shape = known.shape
        values = contents.of_result(value, known, operands) if known.effect else None
        if values is not None or known.values is not None:
            values = tuple(map(_unless_complex, known.values or values or ()))
            fits = shape is not None and _is_static(shape) and math.prod(shape) == len(values)
            known = known._replace(values=values if fits else None)  # else the graph cannot run
        if _is_static(shape):
            return known
        if shape is not None and not self._prefers_notes:
            for operand in operands:
                if operand.shape is shape:  # which is complete already
                    return known
        if self._prefers_notes:
            shape = merged(shape, self._note(value))
        elif shape is None or None in shape:
            shape = _filled_in(shape, self._note(value))
        if shape is None:
            return known
        lengths = map(_unless_complex, shape)
        shape = tuple(
            [self._symbol(value, i) if s is None else _length(s) for i, s in enumerate(lengths)]
        )
        return Known(shape, known.values, known.effect, known.element)


def _is_static(shape: Sizes | None) -> bool:
    return shape is not None and _INT.issuperset(map(type, shape))


def _filled_in(shape: Sizes | None, note: Sizes | None) -> Sizes | None:
    if shape is None or note is None or clash(shape, note):
        return note if shape is None else shape
    return tuple(noted if size is None else size for size, noted in zip(shape, note, strict=True))


def _unless_complex(size: Any) -> Any:
    return None if type(size) is Polynomial and size.complexity > _MOST_COMPLEX else size


def _length(size: Size) -> Size:
    """A length is never negative, which its formula may not show."""
    return size if isinstance(size, int) or is_at_most(0, size) else maximum(size, 0)
