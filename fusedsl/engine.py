"""Applying rules to a whole model: each of its graphs, then verification if asked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.graph.protocol import Graph, Tensor
from fusedsl.hosts.model import Model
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
    rewrite: bool = True
    keep_plans: bool = False
    on_progress: Callable[[str, float], None] = lambda stage, share: None


@dataclass(frozen=True, slots=True)
class Run:
    ledgers: Sequence[Ledger]
    graphs: Sequence[Graph]
    outputs: Sequence[Tensor]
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
    """Changes `model`. Rules of another dialect are ignored."""
    finders = [Finder(rule) for rule in rules if rule.dialect == model.dialect.name]
    if not options.verify:
        return _fuse(finders, model, options)
    original = model.copy()
    before = runner(original)  # first, so that a missing runtime is what gets reported
    from fusedsl.verifying.verify import verify

    run = checked = _fuse(finders, model, options)
    runnable = model
    if not options.runnable:
        runnable = original.copy()
        checked = _fuse(finders, runnable, replace(options, runnable=True))
    if not run.done:
        return run
    options.on_progress("verifying", 0.0)
    checks = verify(
        before, runner(runnable), checked.done, run.outputs, options.feeds, options.tolerance
    )
    covered = {(check.rule, check.tensor) for check in checks}
    reasons = {skip.rule: skip.reason for skip in checked.skipped}
    checks += [
        Check(
            name, fusion.rule, fusion.node, None, f"it has no runnable form: {reasons[fusion.rule]}"
        )
        for fusion in run.fusions
        for name in fusion.outputs
        if (fusion.rule, name) not in covered and fusion.rule in reasons
    ]
    return replace(run, checks=tuple(checks))


def _fuse(finders: Sequence[Finder], model: Model, options: Options) -> Run:
    graphs = model.graphs(declared_schemas(finder.rule for finder in finders))
    outputs = [model.resolve(name) for name in options.outputs]
    before = model.node_count()
    steps = iter(range(1, 1 << 62))

    def on_step() -> None:
        options.on_progress("fusing", min(1.0, next(steps) / (len(finders) * (len(graphs) + 1))))

    driver = Driver(finders, model.names(), options.runnable, options.keep_plans, on_step)
    results = [
        driver.run(graph, label, outputs if label is None else (), rewrite=options.rewrite)
        for label, graph in graphs
    ]
    ledgers, fused = [ledger for _, ledger in results], [graph for graph, _ in results]
    return Run(ledgers, fused, outputs, before, model.node_count())


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file in errors that arise once it has been read."""
    try:
        yield
    except FuseError as error:
        if str(error).startswith(str(subject)):
            raise
        raise type(error)(f"{subject}: {error}") from None
