"""Where to try a vertex: start at the rarest thing below it, and climb along the readers."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.language.terms import Choice, Guarded, Operation, Output, Reference, Term
from fusedsl.matching.pattern import operands

_MOST_ROUTES = 16
_LONGEST = 100


class Route(NamedTuple):
    start: str | tuple[str, ...]
    """One node by name, or all nodes with one of these ops."""
    steps: tuple[tuple[tuple[str, ...], int], ...] = ()
    """The ops of each next reader, and how many such readers may follow in a row."""
    port: int = 0


class _Plan(NamedTuple):
    cost: int
    routes: frozenset[Route]


def candidates(term: Term, view: View, known: Mapping[Term, Tensor]) -> list[Tensor]:
    """Every tensor that `term` could match, given where the `known` vertices are."""
    plans: dict[Term, _Plan | None] = {}
    for each in postorder([term], lambda t: () if t in known else operands(t)):
        if each in known:
            name = view.source(known[each])[0]
            plans[each] = _Plan(len(view.readers[name]) - 1, frozenset([Route(name)]))
        else:
            plans[each] = _plan(each, [plans.get(part) for part in operands(each)], view)
    plan = plans[term]
    routes = plan.routes if plan and term not in known else _heads(term)
    return sorted({(node.name, route.port) for route in routes for node in _follow(route, view)})


def _plan(term: Term, below: list[_Plan | None], view: View) -> _Plan | None:
    plans = [plan for plan in below if plan]
    if isinstance(term, Operation):
        count = sum(len(view.by_op.get(op, ())) for op in term.ops)
        best = min(plans, key=lambda plan: plan.cost, default=None)
        # Of equally rare starts the deeper is better, as each step up weeds out more.
        if best is None or count < best.cost or any(len(r.steps) > _LONGEST for r in best.routes):
            return _Plan(count, frozenset([Route(term.ops)]))
        step = (term.ops, len(term.parts) - 1 if term.is_chain else 1)
        return _Plan(best.cost, frozenset(Route(r.start, (*r.steps, step)) for r in best.routes))
    if not plans or len(plans) < len(below):
        return None
    routes = frozenset(route for plan in plans for route in plan.routes)
    if isinstance(term, Output):
        routes = frozenset(route._replace(port=term.port) for route in routes)
    return _Plan(sum(plan.cost for plan in plans), routes) if len(routes) <= _MOST_ROUTES else None


def _heads(term: Term) -> frozenset[Route]:
    """Routes that simply start at the ops which `term` can be."""
    heads = postorder([term], lambda t: t.parts if type(t) in (Choice, Guarded, Reference) else ())
    pairs = ((t.parts[0], t.port) if isinstance(t, Output) else (t, 0) for t in heads)
    return frozenset(Route(t.ops, (), port) for t, port in pairs if isinstance(t, Operation))


def _follow(route: Route, view: View) -> list[Node]:
    """Routes from ops are remembered step by step, since many rules start the same way."""
    start, steps, _ = route
    if isinstance(start, str):
        nodes = [view.nodes[start]]
        for step in steps:
            nodes = _climb(nodes, *step, view)
        return nodes
    key = start, steps
    if key not in view.memo:
        if steps:
            view.memo[key] = _climb(_follow(Route(start, steps[:-1]), view), *steps[-1], view)
        else:
            view.memo[key] = [node for op in start for node in view.by_op.get(op, ())]
    found: list[Node] = view.memo[key]
    return found


def _climb(nodes: list[Node], ops: tuple[str, ...], most: int, view: View) -> list[Node]:
    reached: dict[str, Node] = {}
    for _ in range(most):
        nodes = _readers(nodes, ops, view)
        reached.update((node.name, node) for node in nodes)
    return list(reached.values())


def _readers(nodes: Iterable[Node], ops: tuple[str, ...], view: View) -> list[Node]:
    found, stack = {}, list(nodes)
    while stack:
        for reader in view.readers[stack.pop().name]:
            if reader.op in ops:
                found[reader.name] = reader
            elif view.roles[reader.op] is Role.IDENTITY and (reader.name, 0) in view.behind:
                stack.append(reader)
    return list(found.values())
