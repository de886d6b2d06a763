"""Ways that pass over one difference, for finding near misses."""

from collections.abc import Iterator, Sequence

from fusedsl.graph.protocol import Node, Tensor
from fusedsl.graph.view import View
from fusedsl.language.terms import Operation, Output, Term
from fusedsl.matching.differences import Fault
from fusedsl.matching.ways import Way, Ways, operand_goals

_FEW_READERS = 6


class LenientWays(Ways):
    """Exact everywhere but at one node, the suspect, where any one thing may differ."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self.suspect = ""
        self.dead_ends: dict[str, bool] = {}
        """The nodes at which a vertex did not fit, and whether that was a chain."""

    def local(self, term: Term, tensor: Tensor) -> Sequence[Way]:
        exact, name = super().local(term, tensor), self.view.source(tensor)[0]
        is_chain = isinstance(term, Operation) and term.is_chain
        if not self.suspect and (is_chain or not exact):
            self.dead_ends[name] = self.dead_ends.get(name, False) or is_chain
        if self.suspect and is_chain:
            lenient = self.doubtful(term, tensor, exact)
            return [*exact, *(way for way in lenient if self.suspect in (name, *way.nodes))]
        if name != self.suspect:
            return exact
        if not exact and not isinstance(term, Operation | Output) and self.view.is_constant(name):
            return [Way(fault=Fault.DIFFERS)]
        return [*exact, *self.doubtful(term, tensor, exact)]

    def suspects(self) -> list[str]:
        """A changed node is at a dead end, or reads one, or is a link of a chain."""
        view, names = self.view, list(self.dead_ends)
        for name, is_chain in self.dead_ends.items():
            readers = list(view.readers[name][:_FEW_READERS])
            readers += (
                r
                for i in list(readers)
                if (i.name, 0) in view.behind
                for r in view.readers[i.name][:_FEW_READERS]
            )
            names += (reader.name for reader in readers)
            links = [name] * is_chain
            for _ in range(2):
                links = [
                    view.source(t)[0] for link in links for t in view.nodes[link].inputs[:2] if t
                ]
                names += links
        return [name for name in dict.fromkeys(names) if (name, 0) not in view.behind]

    def doubtful(self, term: Term, tensor: Tensor, exact: Sequence[Way]) -> Iterator[Way]:
        """Ways that pass over one difference at this vertex, and go on to its operands."""
        name, port = self.view.source(tensor)
        node = self.view.nodes[name]
        if isinstance(term, Output) and not exact:
            yield Way(((term.parts[0], (name, 0)),), fault=Fault.DIFFERS)
        if not isinstance(term, Operation):
            return
        if term.is_chain:
            yield from self._broken_chains(term, node)
        elif len(exact) == 1:
            yield from exchanged(exact[0])
        elif not exact:
            goals = operand_goals(term.parts, node.inputs)
            goals = goals or [(p, t) for p, t in zip(term.parts, node.inputs, strict=False) if t]
            way = Way(goals, fault=Fault.DIFFERS)
            if goals and (node.op in term.ops or len(node.inputs) == len(term.parts)):
                yield from (way, *(other._replace(fault=way.fault) for other in exchanged(way)))
        if not exact and not port and node.inputs and node.inputs[0]:
            beyond = Ways.local(self, term, node.inputs[0])
            yield from (way._replace(fault=Fault.EXTRA) for way in beyond)

    def _broken_chains(self, term: Operation, root: Node) -> Iterator[Way]:
        """The chain's ways if any one of the two-operand nodes near its root had its op."""
        view, links = self.view, [(root, 1)]
        for node, level in links:
            if len(node.inputs) != 2:
                continue
            if node.op not in term.ops:
                ways = self.chain(term, root, pretend=node.name)
                yield from (
                    way._replace(fault=Fault.LINK) for way in ways if node.name in way.nodes
                )
            elif level < len(term.parts) - 1:
                links += [(view.nodes[view.source(t)[0]], level + 1) for t in node.inputs if t]


def exchanged(way: Way) -> Iterator[Way]:
    """`way` with two of its operands the other way round."""
    goals = list(way.goals)
    for i in range(min(len(goals), 5)):
        for j in range(i):
            if goals[i][1] != goals[j][1]:
                swapped = goals.copy()
                swapped[i], swapped[j] = (goals[i][0], goals[j][1]), (goals[j][0], goals[i][1])
                yield way._replace(goals=swapped, fault=Fault.ORDER)
