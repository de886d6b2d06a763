"""`fusedsl explain`."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fusedsl.authoring.explain import Finding, findings, missing_ops
from fusedsl.cli.answers import print_json
from fusedsl.cli.inputs import rules_and_model
from fusedsl.cli.summary import place
from fusedsl.cli.terminal import Progress, say
from fusedsl.engine import Options, about, finders_for, run_rules, views_of
from fusedsl.errors import FuseError, plural
from fusedsl.rewriting.results import Fusion

_GROUPS_SHOWN = 2
_GROUPS_SHOWN_ALONE = 8


def run(options: argparse.Namespace) -> None:
    options.enable += options.rule
    with Progress().shown() as progress:
        rules, model = rules_and_model(options)
        finders = finders_for(rules, model)
        chosen = [f for f in finders if f.rule.name in options.rule or not options.rule]
        for name in set(options.rule) - {finder.rule.name for finder in chosen}:
            raise FuseError(
                f"`{name}` is disabled, or is not a rule for {model.dialect.name} models"
            )
        with about(Path(options.paths[-1])):
            if options.opset is not None:
                model.convert(options.opset)
            original = model.copy()
            result = run_rules(
                finders, model, Options(options.outputs, on_progress=progress.update)
            )
            views = [view for _, view in views_of(original, rules)]
        reports = []
        for index, finder in enumerate(chosen):
            progress.update("looking for near misses", index / len(chosen))
            found = [
                finding
                for view, ledger in zip(views, result.ledgers, strict=True)
                for finding in findings(finder, view, ledger, alone=bool(options.rule))
            ]
            fusions = [fusion for fusion in result.fusions if fusion.rule == finder.rule.name]
            found.sort(key=lambda finding: -finding.rank)
            reports.append((finder.rule.name, fusions, found, missing_ops(finder, views)))

    if options.json:
        keys = "rule", "fusions", "misses", "missing_ops"
        rows = (
            (name, fusions, [*map(_as_json, found)], ops) for name, fusions, found, ops in reports
        )
        print_json(rules=[dict(zip(keys, row, strict=True)) for row in rows])
        return
    for name, fusions, found, _ in reports:
        if fusions or found:
            _show(name, fusions, found, _GROUPS_SHOWN_ALONE if options.rule else _GROUPS_SHOWN)
    idle = defaultdict(list)
    for name, _, _, lacking in (report for report in reports if not (report[1] or report[2])):
        why = (
            f"The model has no {' or '.join(lacking[:3])}" if lacking else "Nothing else comes near"
        )
        idle[why].append(name)
    for why, names in sorted(idle.items()):
        say(("dim", f"{why}: "), ", ".join(names))
    if not reports:
        say(f"None of these rules is for {model.dialect.name} models.")


def _as_json(finding: Finding) -> dict[str, Any]:
    keys = "where", "function", "code", "progress", "reason", "node"
    where = {"file": finding.span.source.name, "line": finding.span.line}
    return {key: getattr(finding, key) for key in keys} | where


def _show(rule: str, fusions: Sequence[Fusion], found: Sequence[Finding], most: int) -> None:
    if fusions:
        first = place(fusions[0].scope or fusions[0].node, fusions[0].function)
        more = f" and {len(fusions) - 1:,} more" * (len(fusions) > 1)
        say(("name", rule), ("good", f" fused {len(fusions):,}"), f": {first}{more}")
    else:
        say(("name", rule), " fused nothing")
    groups = defaultdict(list)
    for finding in found:
        groups[finding.code, finding.span, finding.progress].append(finding)
    for best, *alike in list(groups.values())[:most]:
        more = f" and {len(alike):,} like it" * bool(alike)
        say("  ", ("warn", "missed "), f"{place(best.where, best.function)}{more}: {best.progress}")
        say(f"    {best.reason}")
        say(("dim", f"    {best.span.place}: {best.span.source_line.strip()[:120]}"))
    if hidden := sum(map(len, list(groups.values())[most:])):
        say(("dim", f"  and {plural(hidden, 'further place')}; --json lists them all"))
    say()
