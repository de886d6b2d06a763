"""Why a rule did not fuse more: its refusals and its near misses, best first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.view import View
from fusedsl.language.source import Span
from fusedsl.language.terms import Operation, Output, Term
from fusedsl.matching.finder import Finder
from fusedsl.matching.misses import Miss, NearSearch
from fusedsl.matching.pattern import operands
from fusedsl.matching.refusals import GUARD_CODES, Code, Refusal
from fusedsl.matching.scopes import Scopes
from fusedsl.rewriting.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    where: str
    function: str | None
    code: str
    """A skip's code, or what differed: op, operand, constant, attribute or scope."""
    progress: str
    reason: str
    node: str
    """The model's node at fault, if there is one."""
    span: Span
    rank: float


def findings(finder: Finder, view: View, ledger: Ledger, *, alone: bool) -> list[Finding]:
    """`view` is the graph before fusing. Unless `alone`, what other rules took is passed over."""
    rule, scopes, same = finder.rule, Scopes(view), Equivalence(view)
    own = [done.fusion for done in ledger.done if done.fusion.rule == rule.name]
    known = {r.where: r for r in ledger.refusals(everything=alone) if r.rule == rule.name}
    instances = scopes.instances(rule.scope) if rule.scope else []
    fused_scopes = {fusion.scope for fusion in own}
    for path in instances if alone else ():
        if path not in known and path not in fused_scopes:
            known[path] = finder.refuse_scope(path, view, scopes, same)
    found = [_of_refusal(refusal, rule.span, ledger.label) for refusal in known.values()]
    if not instances:
        covered = {name for fusion in own for name in fusion.replaced}
        covered.update(name for refusal in known.values() for name in refusal.nodes)
        is_taken = covered.__contains__ if alone else lambda n: n in covered or ledger.has_taken(n)
        misses = _near_misses(finder, view, same, is_taken)
        found += (
            _of_miss(miss, finder, ledger.label) for miss in misses if miss.difference or rule.scope
        )
    return found


def missing_ops(finder: Finder, views: Sequence[View]) -> list[str]:
    """The ops that the rule cannot do without, and that the model lacks."""
    absent = (
        ops for ops in finder.needed if not any(op in view.by_op for view in views for op in ops)
    )
    return sorted(ops[0] for ops in absent)


def _of_refusal(refusal: Refusal, fallback: Span, function: str | None) -> Finding:
    if refusal.code in GUARD_CODES:
        progress = "the wiring matches, but a guard fails"
    elif refusal.code in (Code.SCOPE_COUNT, Code.SCOPE_EXCLUDE):
        progress = "the scope's name matches, but not its counts"
    elif refusal.code in (Code.WIRING, Code.BUDGET):
        progress = "the scope's counts hold" if refusal.in_scope else "the search was cut short"
        progress += f", and {len(refusal.nodes)} of its ops match" * bool(refusal.nodes)
    else:
        progress = "the wiring and the guards match, but fusing is not possible"
    return Finding(
        *(refusal.rule, refusal.where, function, refusal.code.value, progress, refusal.reason),
        *(refusal.culprit, refusal.span or fallback, refusal.closeness),
    )


def _of_miss(miss: Miss, finder: Finder, function: str | None) -> Finding:
    rule, difference = finder.rule, miss.difference
    place = rule.name, miss.root[0], function
    if difference is None:
        reason = f'no scope around it is named "{rule.scope}"'
        return Finding(*place, "scope", "the wiring matches", reason, miss.root[0], rule.span, 1.0)
    progress = f"{miss.matched} of {miss.wanted} ops match"
    progress += f", with {miss.faults} differences" * (miss.faults > 1)
    return Finding(
        *place,
        difference.kind,
        progress,
        str(difference),
        difference.node,
        difference.span,
        miss.closeness,
    )


def _near_misses(
    finder: Finder, view: View, same: Equivalence, is_taken: Callable[[str], bool]
) -> Iterator[Miss]:
    present = [any(op in view.by_op for op in ops) for ops in finder.needed]
    if 2 * (sum(present) + 1) < len(present):
        return
    search = NearSearch(view, finder.pattern, same)
    misses = [
        miss
        for output in finder.pattern.roots
        for start in _starts(output.matched, view)
        if not is_taken(start[0])
        and (miss := search.nearest((output.matched, start), None))
        and _is_near(miss)
    ]
    told: set[str] = set()
    for miss in sorted(misses, key=lambda miss: (1.5 * miss.faults - miss.matched, miss.root)):
        if 2 * sum(name in told or is_taken(name) for name in miss.nodes) < len(miss.nodes):
            told |= miss.nodes
            yield miss


def _is_near(miss: Miss) -> bool:
    """Half of a small rule, but more of a large one, whose plumbing alone fits many places."""
    return miss.wanted - miss.matched <= min(miss.wanted / 2, 4 + miss.wanted / 5)


def _starts(root: Term, view: View) -> list[Tensor]:
    """Nodes that have the root's op, or that read the op of one of its operands."""

    def heads(terms: Sequence[Term]) -> list[Operation]:
        found = postorder(terms, lambda term: () if isinstance(term, Operation) else operands(term))
        return [term for term in found if isinstance(term, Operation)]

    tops = heads([root])
    top_ops = {op for term in tops for op in term.ops}
    below = {op for term in heads([part for top in tops for part in top.parts]) for op in term.ops}
    below |= {op for term in tops if term.is_chain for op in term.ops}
    widths = {2 if term.is_chain else len(term.parts) for term in tops}
    port = root.port if isinstance(root, Output) else 0
    return [
        (name, port)
        for name, node in view.nodes.items()
        if node.op in top_ops
        or (
            len(node.inputs) in widths
            and (name, 0) not in view.behind
            and any(t and view.nodes[view.source(t)[0]].op in below for t in node.inputs)
        )
    ]
