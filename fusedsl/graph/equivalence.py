"""Whether two tensors hold the same value.

Numbering every value up front would read every attribute and weight. Instead, two tensors are
compared when a rule asks, by walking back from both until the paths meet.
"""

import math
from collections.abc import Generator, Iterator

from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View

Pair = tuple[Tensor, Tensor]


class Equivalence:
    def __init__(self, view: View) -> None:
        self._view = view
        # For two nodes that compute the same, their operands in pairs; otherwise None.
        self._proofs: dict[tuple[str, str], list[Pair] | None] = {}

    def same(self, first: Tensor, second: Tensor) -> bool:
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

    def twins(self, first: Tensor, second: Tensor) -> Iterator[Pair]:
        """Of two equal tensors and all that computes them twice: each pair, as it is read."""
        stack, seen = [(first, second)], set()
        while stack:
            pair = stack.pop()
            if pair[0] != pair[1] and pair not in seen:
                seen.add(pair)
                yield pair
                stack += self._proofs.get(self._key(*pair)) or ()

    def _key(self, first: Tensor, second: Tensor) -> tuple[str, str]:
        return self._view.source(first)[0], self._view.source(second)[0]

    def _known(self, first: Tensor, second: Tensor) -> bool | None:
        view = self._view
        (a, a_port), (b, b_port) = view.source(first), view.source(second)
        if a_port != b_port or view.nodes[a].op != view.nodes[b].op:
            return False
        if a == b:
            return True
        return self._proofs[a, b] is not None if (a, b) in self._proofs else None

    def _compare(self, first: Tensor, second: Tensor) -> Generator[Pair, None, None]:
        """Settle one pair of nodes, yielding each pair of operands that must be settled first."""
        key = self._key(first, second)
        self._proofs[key] = None  # also ends the walk round a cycle
        a, b = (self._view.nodes[name] for name in key)
        if not self._alike(a, b):
            return
        for theirs in (b.inputs, b.inputs[::-1])[: 1 + self._view.commutes(a)]:
            pairs = [(x, y) for x, y in zip(a.inputs, theirs, strict=True) if x and y]
            for pair in pairs:
                if self._known(*pair) is None:
                    yield pair
                if not self._known(*pair):
                    break
            else:
                self._proofs[key] = pairs
                return

    def _alike(self, a: Node, b: Node) -> bool:
        view = self._view
        if not (view.is_pure(a) and view.is_pure(b)) or view.roles[a.op] is Role.MERGE:
            return False
        if view.roles[a.op] is Role.CONSTANT:
            return view.constant_facts(a.name) == view.constant_facts(b.name) and self._equal(a, b)
        holes = [tensor is None for tensor in a.inputs] == [tensor is None for tensor in b.inputs]
        return holes and not view.sees_variable(a) and view.settings(a) == view.settings(b)

    def _equal(self, a: Node, b: Node) -> bool:
        ours, theirs = self._view.values(a.name), self._view.values(b.name)
        if ours is None or theirs is None or tuple(ours) != tuple(theirs):
            return False
        zeros = ((x, y) for x, y in zip(ours, theirs, strict=True) if x == 0)
        return all(math.copysign(1, x) == math.copysign(1, y) for x, y in zeros)
