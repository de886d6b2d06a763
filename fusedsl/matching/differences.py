"""Putting the one thing that differed into words."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from fusedsl.errors import plural
from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.view import View
from fusedsl.language.rules import Rule
from fusedsl.language.source import Span
from fusedsl.language.terms import Operation, Output, Term, Variable
from fusedsl.matching.constants import match_value, nested
from fusedsl.matching.formulas import show
from fusedsl.matching.match import Step
from fusedsl.matching.ways import Ways, operand_goals


class Fault(Enum):
    DIFFERS = "differs"  # the op, port, attribute or constant
    ORDER = "order"  # two operands are exchanged
    EXTRA = "extra"  # a node stands in the way
    LINK = "link"  # one node of a chain has another op
    CONFLICT = "conflict"  # a name would stand for two things


class Difference(NamedTuple):
    kind: str
    """One of op, operand, constant, attribute."""
    span: Span
    wanted: str
    node: str
    found: str
    """A sentence about `node`."""

    def __str__(self) -> str:
        return f"{self.found}, where the rule wants {self.wanted}"


def describe(
    step: Step, steps: Sequence[Step], ways: Ways, rule: Rule, same: Equivalence
) -> Difference:
    term, tensor, way = step
    assert way is not None
    view = ways.view
    name, port = view.source(tensor)
    node = view.nodes[name]
    reader = _reader(term, tensor, steps, view)
    via = f", read by {reader}," if reader else ""

    if way.fault is Fault.CONFLICT:
        return _conflict(step, steps, view, rule, same)
    if way.fault is Fault.ORDER:
        found = f"{view.describe(name)} has its operands in another order"
        return Difference("operand", term.span, f"`{_brief(term.span)}`", name, found)
    if not isinstance(term, Operation | Output):
        found = f"{name}{via} is {_value(node, view)}"
        kind = "constant" if view.is_constant(name) else "operand"
        return Difference(kind, term.span, _wanted_value(term), name, found)

    operation = term if isinstance(term, Operation) else term.parts[0]
    assert isinstance(operation, Operation)
    ops = " or ".join(operation.ops)
    wanted_port = term.port if isinstance(term, Output) else 0
    if way.fault is Fault.LINK:
        odd = next(each for each in way.nodes if view.nodes[each].op not in operation.ops)
        return Difference("op", term.span, ops, odd, f"{odd} is {view.nodes[odd].op}")
    if node.op not in operation.ops or way.fault is Fault.EXTRA:
        extra = "an extra " * (way.fault is Fault.EXTRA)
        return Difference("op", term.span, ops, name, f"{name}{via} is {extra}{node.op}")
    if port != wanted_port:
        found = f"{reader or 'the match'} reads output {port} of {view.describe(name)}"
        return Difference("operand", term.span, f"output {wanted_port}", reader or name, found)
    if not ways.is_open(node):
        if node.opaque:
            return Difference("op", term.span, "a fixed value", name, f"{name} can be fed")
        return Difference("op", term.span, "it inside", name, f"{name} is outside the scope")
    if operation.is_chain or operand_goals(operation.parts, node.inputs) is None:
        wanted = f"`{_brief(term.span)}`"
        count = "too few operands in its chain" if operation.is_chain else None
        found = f"{view.describe(name)} has {count or plural(len(node.inputs), 'operand')}"
        return Difference("operand", term.span, wanted, name, found)
    return _attribute(operation, node, ways)


def _attribute(term: Operation, node: Node, ways: Ways) -> Difference:
    schema, described = ways.schema(term, node), ways.view.describe(node.name)
    for key, wanted in term.attributes.items():
        value = ways.attribute(term, node, key)
        if match_value(wanted, value, "float32") is None:
            found = f"{described} has {key} = {show(value)}"
            return Difference("attribute", wanted.span, _wanted_value(wanted), node.name, found)
    settings = ways.view.settings(node, schema)
    key = min(settings.keys() - term.attributes.keys(), default="")
    if not key:
        found = f"{described} has {plural(len(node.output_names), 'output')}"
        return Difference("operand", term.span, str(term.results), node.name, found)
    default = schema.value_of(key, {})
    wanted_text = "no such attribute" if default is None else f"the default, {show(default)}"
    found = f"{described} has {key} = {show(settings[key])}"
    return Difference("attribute", term.span, wanted_text, node.name, found)


def _conflict(
    step: Step, steps: Sequence[Step], view: View, rule: Rule, same: Equivalence
) -> Difference:
    term, tensor, _ = step
    label = term.name if isinstance(term, Variable) else rule.labels.get(term, _brief(term.span))
    uses: list[tuple[Tensor, Any]] = [
        (other.tensor, value)
        for other in steps
        if other.way
        for variable, value in other.way.captures
        if variable is term
    ]
    if uses:
        (first, ours), (second, theirs) = uses[0], next(u for u in uses if u[1] != uses[0][1])
        a, b = view.source(first)[0], view.source(second)[0]
        found = f"{b} holds {show(theirs)} but {a} holds {show(ours)}"
        return Difference("constant", term.span, f"the same `{label}` in both", b, found)
    first = next((other.tensor for other in steps if other.term is term), tensor)
    here, there = _reader(term, tensor, steps, view), _reader(term, first, steps, view)
    found = f"{here or 'the match'} reads {view.tensor_name(tensor)}"
    found += f" but {there or 'the match'} reads {view.tensor_name(first)}"
    a, b = _parting(tensor, first, view, same)
    if a != view.source(tensor)[0]:
        shown = (
            f"{name} = {_value(view.nodes[name], view)}"
            if view.is_constant(name)
            else view.describe(name)
            for name in (a, b)
        )
        found += " (they part at {} and {})".format(*shown)
    return Difference("operand", term.span, f"the same `{label}` in both", here or tensor[0], found)


def _parting(first: Tensor, second: Tensor, view: View, same: Equivalence) -> tuple[str, str]:
    """Of two values that are computed almost alike, the nodes at which they first differ."""
    names, seen = (view.source(first)[0], view.source(second)[0]), set()
    while names not in seen:
        seen.add(names)
        a, b = (view.nodes[name] for name in names)
        pairs = [
            (x, y)
            for x, y in zip(a.inputs, b.inputs, strict=False)
            if x and y and not same.same(x, y)
        ]
        if a.op == b.op and len(pairs) == 1:
            names = view.source(pairs[0][0])[0], view.source(pairs[0][1])[0]
    return names


def _reader(term: Term, tensor: Tensor, steps: Sequence[Step], view: View) -> str:
    """The matched node that reads `tensor` as this operand."""
    goal, seen = (term, tensor), set()
    while goal not in seen:
        seen.add(goal)
        for step in steps:
            if step.way and goal in step.way.goals:
                if not isinstance(step.term, Operation):
                    goal = step.term, step.tensor
                    break
                nodes = step.way.nodes or (view.source(step.tensor)[0],)
                return next((n for n in nodes if goal[1] in view.nodes[n].inputs), nodes[0])
    return ""


def _value(node: Node, view: View) -> str:
    if not view.is_constant(node.name):
        return "a value that can be fed" if node.opaque else f"{node.op}, not a constant"
    dtype, shape = view.constant_facts(node.name)
    sizes = [size or 0 for size in shape or ()]
    values = (
        view.values(node.name) if math.prod(sizes) <= 8 and max(sizes, default=0) <= 8 else None
    )
    if values is None or shape is None:
        return f"a {dtype} constant of shape {show(shape)}"
    return f"{show(nested(tuple(values), shape) if shape else values[0])} ({dtype})"


def _wanted_value(term: Term) -> str:
    if isinstance(term, Variable):
        return f"a constant `{term.name}: {term.type}`"
    return _brief(term.span)


def _brief(span: Span) -> str:
    return span.text if len(span.text) <= 60 else span.text[:57] + "..."
