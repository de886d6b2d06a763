"""Whether two values are sure to be equal. Two such values are called twins.

Numbering every value up front would read every attribute and weight. Instead, two values are
compared when a rule asks, by walking back from both until the paths meet.
"""

import math
from collections.abc import Generator, Sequence

from fusedsl.ir.graph import Node, Value
from fusedsl.ir.schema import Role

Pair = tuple[Value, Value]
_MOST_DECODED = 1024


class Equivalence:
    def __init__(self) -> None:
        # For two nodes that compute the same, their operands in pairs; otherwise None.
        self._proofs: dict[tuple[Node, Node], list[Pair] | None] = {}

    def same(self, first: Value, second: Value) -> bool:
        answer = self._known(first, second)
        if answer is not None:
            return answer
        stack = [self._compare(first, second)]
        while stack:
            question = next(stack[-1], None)
            if question is None:
                stack.pop()
            else:
                stack.append(self._compare(*question))
        return bool(self._known(first, second))

    def operand_pairs(self, first: Value, second: Value) -> Sequence[Pair]:
        """Of twins that two nodes compute, the operands of one with their twins in the other."""
        self.same(first, second)
        pairs = self._proofs.get((first.source.node, second.source.node)) or ()
        return [(ours, theirs) for ours, theirs in pairs if ours is not theirs]

    def _known(self, first: Value, second: Value) -> bool | None:
        first, second = first.source, second.source
        if first is second:
            return True
        if first.port != second.port or first.node.op != second.node.op:
            return False
        key = first.node, second.node
        return self._proofs[key] is not None if key in self._proofs else None

    def _compare(self, first: Value, second: Value) -> Generator[Pair, None, None]:
        """Settle one pair of nodes, yielding each pair of operands that must be settled first."""
        a, b = first.source.node, second.source.node
        self._proofs[a, b] = None  # also ends the walk round a cycle
        if not _alike(a, b):
            return
        for theirs in [b.inputs, b.inputs[::-1]] if a.commutes else [b.inputs]:
            pairs = [(x, y) for x, y in zip(a.inputs, theirs, strict=True) if x and y]
            for pair in pairs:
                if self._known(*pair) is None:
                    yield pair
                if not self._known(*pair):
                    break
            else:
                self._proofs[a, b] = pairs
                return


def _alike(a: Node, b: Node) -> bool:
    """Whether two nodes of one op would compute the same from the same operands."""
    if not (a.is_pure and b.is_pure) or a.schema.role is Role.MERGE:
        return False
    if a.is_constant:
        return a.result.stated == b.result.stated and _hold_the_same(a, b)
    if [value is None for value in a.inputs] != [value is None for value in b.inputs]:
        return False
    if a.schema.has_uncounted_results and a.result_count != b.result_count:
        return False
    return not _sees_variable(a) and a.settings == b.settings


def _sees_variable(node: Node) -> bool:
    """Whether it reads an Identity of a variable, which shares the variable's memory."""
    sources = (value.source.node for value in node.operands)
    return any(source.schema.role is Role.IDENTITY and not source.is_pure for source in sources)


def _hold_the_same(a: Node, b: Node) -> bool:
    """Weights are compared as they are stored, since decoding takes many times their size."""
    is_large = math.prod(size or 0 for size in a.result.stated.shape or ()) > _MOST_DECODED
    if is_large and a.origin is not None and b.origin is not None:
        stored = a.body.host.raw_content(a)
        if stored is not None:
            return stored == b.body.host.raw_content(b)
    ours, theirs = a.elements, b.elements
    if ours is None or theirs is None or tuple(ours) != tuple(theirs):
        return False
    zeros = ((x, y) for x, y in zip(ours, theirs, strict=True) if x == 0)
    return all(math.copysign(1, x) == math.copysign(1, y) for x, y in zeros)
