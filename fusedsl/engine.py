"""Applying rules to a whole model: each of its bodies, then verification if asked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from fusedsl.analysis.snapshot import Snapshot
from fusedsl.errors import FuseError
from fusedsl.hosts.model import Model, Program, Source
from fusedsl.hosts.registry import runner
from fusedsl.ir.graph import Body
from fusedsl.language.rules import Rule, declared_schemas
from fusedsl.matching.anchors import Anchors
from fusedsl.matching.finder import CompiledRule
from fusedsl.rewriting.driver import Driver
from fusedsl.rewriting.ledger import AppliedFusion, Ledger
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
    on_progress: Callable[[str, float], None] = lambda stage, share: None


@dataclass(frozen=True, slots=True)
class Run:
    ledgers: Sequence[Ledger]
    nodes_before: int
    nodes_after: int
    checks: tuple[Check, ...] = ()

    @property
    def applied(self) -> list[AppliedFusion]:
        return [each for ledger in self.ledgers for each in ledger.applied]

    @property
    def fusions(self) -> list[Fusion]:
        return [each.fusion for each in self.applied]

    @property
    def skipped(self) -> list[Skip]:
        return [
            Skip(
                refusal.rule,
                refusal.where,
                str(refusal.code),
                refusal.obstacle.reason,
                ledger.label,
            )
            for ledger in self.ledgers
            for refusal in ledger.refusals()
        ]


def fuse(rules: Iterable[Rule], model: Model, options: Options) -> Run:
    """Changes `model`."""
    compiled = compile_rules(rules, model)
    # First, so that a missing runtime is what gets reported.
    before = runner(model.copy()) if options.verify else None
    if options.opset is not None:
        model.convert(options.opset)
    runnable = model.copy() if options.verify and not options.runnable else model
    run = checked = run_rules(compiled, model, options)
    if before is None or not (run.applied or options.opset):
        return run
    from fusedsl.verifying.verify import verify

    if runnable is not model:
        checked = run_rules(compiled, runnable, replace(options, runnable=True))
    options.on_progress("verifying", 0.0)
    after = runner(runnable)
    checks = verify(
        before, after, checked.applied, options.outputs, options.feeds, options.tolerance
    )
    covered = {(check.rule, check.tensor) for check in checks}
    reasons = {skip.rule: f"it has no runnable form: {skip.reason}" for skip in checked.skipped}
    checks += [
        Check(name, fusion.rule, fusion.node, None, reasons[fusion.rule])
        for fusion in run.fusions
        for name in fusion.outputs
        if (fusion.rule, name) not in covered and fusion.rule in reasons
    ]
    return replace(run, checks=tuple(checks))


def compile_rules(rules: Iterable[Rule], model: Source) -> list[CompiledRule]:
    """Rules of another dialect are ignored."""
    dialect = model.dialect
    return [CompiledRule(rule, dialect) for rule in rules if rule.dialect == dialect.name]


def read_program(model: Source, rules: Iterable[CompiledRule] = ()) -> Program:
    return model.read(declared_schemas(compiled.rule for compiled in rules))


def run_rules(rules: Sequence[CompiledRule], model: Source, options: Options) -> Run:
    """Changes `model`, if `options` ask for rewriting."""
    program = read_program(model, rules)
    for value in (value for name in options.outputs for value in program.values_named(name)):
        value.node.body.add_result(value)
    bodies = program.bodies
    before = sum(body.size for body in bodies)
    steps = count(1)

    def on_step() -> None:
        options.on_progress("fusing", min(1.0, next(steps) / (len(rules) * (len(bodies) + 1))))

    driver = Driver(rules, program.names, options.runnable, on_step)
    ledgers = [driver.run(body, rewrite=options.rewrite) for body in bodies]
    if options.rewrite:
        _explain_scopes(rules, model, bodies, ledgers)
        program.write()
    return Run(ledgers, before, sum(body.size for body in bodies))


def _explain_scopes(
    rules: Sequence[CompiledRule], model: Source, bodies: Sequence[Body], ledgers: Sequence[Ledger]
) -> None:
    """Say why each scope that a rule names, and that is still unfused, has no match.

    The reason must speak of the graph that the user knows, so a changed model is read again.
    """
    if not any(ledger.unexplained_scopes() for ledger in ledgers):
        return
    from fusedsl.diagnosing.scopes import ScopeExplainer

    if any(ledger.applied and ledger.unexplained_scopes() for ledger in ledgers):
        bodies = read_program(model, rules).bodies
    by_rule = {compiled.rule: compiled for compiled in rules}
    for body, ledger in zip(bodies, ledgers, strict=True):
        explainer = ScopeExplainer(Anchors(Snapshot(body)))
        for rule, path in ledger.unexplained_scopes():
            ledger.explain_scope(explainer.refusal(by_rule[rule], path))


@contextmanager
def naming_file(subject: object) -> Iterator[None]:
    """Name the file in errors that arise once it has been read."""
    try:
        yield
    except FuseError as error:
        if str(error).startswith(str(subject)):
            raise
        raise type(error)(f"{subject}: {error}") from None
