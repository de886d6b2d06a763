"""Applying rules to a whole model: each of its graphs, then verification if asked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.graph.protocol import Graph
from fusedsl.graph.view import View
from fusedsl.hosts.model import Graphs, Model
from fusedsl.hosts.registry import runner
from fusedsl.language.rules import Rule
from fusedsl.matching.finder import Finder
from fusedsl.rewriting.driver import Driver, declared_schemas
from fusedsl.rewriting.ledger import Done, Ledger
from fusedsl.rewriting.results import Fusion, Skip
from fusedsl.verifying.report import Check


@dataclass(frozen=True, slots=True)
class Options:
    outputs: Sequence[str] = ()
    runnable: bool = False
    verify: bool = False
    feeds: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float | None = None
    opset: int | None = None
    rewrite: bool = True
    keep_plans: bool = False
    on_progress: Callable[[str, float], None] = lambda stage, share: None


@dataclass(frozen=True, slots=True)
class Run:
    ledgers: Sequence[Ledger]
    graphs: Sequence[Graph]
    nodes_before: int
    nodes_after: int
    checks: tuple[Check, ...] = ()

    @property
    def done(self) -> list[Done]:
        return [done for ledger in self.ledgers for done in ledger.done]

    @property
    def fusions(self) -> list[Fusion]:
        return [done.fusion for done in self.done]

    @property
    def skipped(self) -> list[Skip]:
        return [
            Skip(refusal.rule, refusal.where, refusal.code.value, refusal.reason, ledger.label)
            for ledger in self.ledgers
            for refusal in ledger.refusals()
        ]


def fuse(rules: Iterable[Rule], model: Model, options: Options) -> Run:
    """Changes `model`."""
    finders = finders_for(rules, model)
    # First, so that a missing runtime is what gets reported.
    before = runner(model.copy()) if options.verify else None
    if options.opset is not None:
        model.convert(options.opset)
    runnable = model.copy() if options.verify and not options.runnable else model
    run = checked = run_rules(finders, model, options)
    if before is None or not (run.done or options.opset):
        return run
    from fusedsl.verifying.verify import verify

    if runnable is not model:
        checked = run_rules(finders, runnable, replace(options, runnable=True))
    options.on_progress("verifying", 0.0)
    after = runner(runnable)
    checks = verify(before, after, checked.done, options.outputs, options.feeds, options.tolerance)
    covered = {(check.rule, check.tensor) for check in checks}
    reasons = {skip.rule: f"it has no runnable form: {skip.reason}" for skip in checked.skipped}
    checks += [
        Check(name, fusion.rule, fusion.node, None, reasons[fusion.rule])
        for fusion in run.fusions
        for name in fusion.outputs
        if (fusion.rule, name) not in covered and fusion.rule in reasons
    ]
    return replace(run, checks=tuple(checks))


def finders_for(rules: Iterable[Rule], model: Graphs) -> list[Finder]:
    """Rules of another dialect are ignored."""
    return [Finder(rule) for rule in rules if rule.dialect == model.dialect.name]


def run_rules(finders: Sequence[Finder], model: Graphs, options: Options) -> Run:
    graphs = model.graphs(declared_schemas(finder.rule for finder in finders))
    outputs = [model.resolve(name) for name in options.outputs]
    before = sum(_size(graph) for _, graph in graphs)
    steps = count(1)

    def on_step() -> None:
        options.on_progress("fusing", min(1.0, next(steps) / (len(finders) * (len(graphs) + 1))))

    driver = Driver(finders, model.names(), options.runnable, options.keep_plans, on_step)
    results = [
        driver.run(graph, label, outputs if label is None else (), rewrite=options.rewrite)
        for label, graph in graphs
    ]
    ledgers, fused = [ledger for _, ledger in results], [graph for graph, _ in results]
    return Run(ledgers, fused, before, sum(map(_size, fused)))


def views_of(model: Graphs, rules: Iterable[Rule] = ()) -> list[tuple[str | None, View]]:
    declared = declared_schemas(rules)
    return [(label, View(graph, (), declared)) for label, graph in model.graphs(declared)]


def _size(graph: Graph) -> int:
    return sum(not node.implicit for node in graph.nodes())


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file in errors that arise once it has been read."""
    try:
        yield
    except FuseError as error:
        if str(error).startswith(str(subject)):
            raise
        raise type(error)(f"{subject}: {error}") from None
