"""A rule's `match` as one networkx graph, which keeps its choices as vertices."""

from dataclasses import dataclass

import networkx as nx

from fusedsl.graph.order import postorder
from fusedsl.language.rules import Rule, RuleOutput
from fusedsl.language.terms import TENSOR, Choice, Formula, Operation, Term, Variable


@dataclass(frozen=True, slots=True)
class Pattern:
    rule: Rule
    graph: "nx.DiGraph[Term]"
    """Edges run as data does, from an operand to what reads it."""
    outputs: tuple[RuleOutput, ...]
    """In the order of the search: required ones first, and of those the furthest downstream."""
    roots: tuple[RuleOutput, ...]
    """The outputs from which a search can start."""
    decisions: tuple[object, ...]
    """One for each `|`, in written order."""


def operands(term: Term) -> tuple[Term, ...]:
    """The vertices that `term` reads. A list stands for one constant, so it reads none."""
    return () if isinstance(term, Formula) else term.parts


def is_input(term: Term) -> bool:
    return type(term) is Variable and term.type == TENSOR


def compile_pattern(rule: Rule) -> Pattern:
    graph: nx.DiGraph[Term] = nx.DiGraph()
    terms = postorder((output.matched for output in rule.outputs), operands)
    graph.add_nodes_from(terms)
    graph.add_edges_from((operand, term) for term in terms for operand in operands(term))

    def search_order(output: RuleOutput) -> tuple[bool, int]:
        return output.optional, -len(nx.ancestors(graph, output.matched))

    outputs = tuple(sorted(rule.outputs, key=search_order) if rule.outputs[1:] else rule.outputs)
    choices = [term for term in terms if isinstance(term, Choice)]
    # Read backwards, this postorder has each choice before those inside it or to its right.
    written = postorder((o.matched for o in reversed(outputs)), lambda t: operands(t)[::-1])
    position = {term: -index for index, term in enumerate(written)}
    decisions = dict.fromkeys(c.decision for c in sorted(choices, key=position.__getitem__))
    roots = outputs if outputs[0].optional else outputs[:1]
    return Pattern(rule, graph, outputs, roots, tuple(decisions))


def needed_ops(rule: Rule) -> list[tuple[str, ...]]:
    """Groups of ops, of each of which a graph must hold one for the rule to match."""
    required = [output.matched for output in rule.outputs if not output.optional]
    if required:
        return list(_certain_ops(required))
    return list(set.intersection(*(_certain_ops([output.matched]) for output in rule.outputs)))


def _certain_ops(roots: list[Term]) -> set[tuple[str, ...]]:
    certain = postorder(roots, lambda term: () if isinstance(term, Choice) else operands(term))
    return {term.ops for term in certain if isinstance(term, Operation)}
