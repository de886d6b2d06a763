"""Ordering the vertices of a graph without recursion."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def postorder(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """All that `roots` reach, each after what it needs, cycles aside.

    Roots that are already in such an order stay in it.
    """
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(needs(root)))]
        while stack:
            for item in stack[-1][1]:
                if item not in seen:
                    seen.add(item)
                    stack.append((item, iter(needs(item))))
                    break
            else:
                order.append(stack.pop()[0])
    return order
