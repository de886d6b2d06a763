"""The short account that `apply` prints."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fusedsl.cli.terminal import say, table
from fusedsl.engine import Run
from fusedsl.errors import plural
from fusedsl.rewriting.results import Fusion, Skip
from fusedsl.verifying.report import Check

_SKIPS_SHOWN = 3
"""For each rule and code. `--json` has them all."""


def show(run: Run, written: Path | None, dialect: str, options: argparse.Namespace) -> None:
    _fusions(run.fusions)
    _skips(run.skipped)
    if options.verify:
        _checks(run.checks)
    counts = f"{plural(run.nodes_before, 'node')} before, {run.nodes_after:,} after."
    if written:
        say(f"{counts} Wrote ", ("bold", str(written)))
    else:
        say(f"{counts} Dry run: no model was written." if options.dry_run else counts)
    if options.report and (written or options.dry_run):
        say("The report is ", ("bold", options.report))
    added = (node for each in run.applied for node in each.edit.added)
    bare = ", ".join(sorted({node.schema.name for node in added if node.schema.declared}))
    if bare and not options.runnable:
        loader = "Plain TensorFlow" if dialect == "tensorflow" else "A runtime without its kernel"
        say(("dim", f"{loader} cannot load {bare}; --runnable writes a model that it can run."))


def place(where: str, function: str | None) -> str:
    return f"{where} (in {function})" if function else where


def and_more(first: str, count: int) -> str:
    """The first of `count` things, and how many follow."""
    return f"{first} and {count - 1:,} more" if count > 1 else first


def _fusions(fusions: Sequence[Fusion]) -> None:
    groups = defaultdict(list)
    for fusion in fusions:
        groups[fusion.rule, fusion.op].append(fusion)
    rows = [("fused", "rule", "op", "where")]
    for (rule, op), members in sorted(groups.items()):
        first = place(members[0].scope or members[0].node, members[0].function)
        rows.append((f"{len(members):,}", rule, op, and_more(first, len(members))))
    if fusions:
        table(rows, ["good", "name"])
    else:
        say(("bold", "Nothing fused."))
    say()


def _skips(skipped: Sequence[Skip]) -> None:
    groups = defaultdict(list)
    for skip in skipped:
        groups[skip.rule, skip.code].append(skip)
    for (rule, code), members in sorted(groups.items()):
        shown = members if len(members) <= _SKIPS_SHOWN else members[:1]
        for skip in shown:
            say(
                ("warn", "skipped "),
                ("name", rule),
                f" at {place(skip.where, skip.function)} ",
                ("dim", f"[{code}]"),
            )
            say(f"  {skip.reason}")
        if shown is not members:
            say(("dim", f"  and {len(members) - 1:,} more with this code; --json lists them"))
    if skipped:
        say()


def _checks(checks: Sequence[Check]) -> None:
    proved = [check for check in checks if check.error is not None]
    of_fusions = sum(check.rule is not None for check in proved)
    if not checks:
        say("There was nothing to verify.")
    elif not proved or (not of_fusions and any(check.rule for check in checks)):
        say(
            ("warn", "Not verified: "),
            "no fused node was compared on real values.",
        )
    else:
        what = f"{plural(of_fusions, 'fused tensor')} and {plural(len(proved) - of_fusions, 'model output')}"
        error = max(check.error or 0.0 for check in proved)
        say(("good", "Verified: "), f"{what} agree; the largest error is {error:.2g}.")
    notes = defaultdict(list)
    for check in checks:
        if check.note:
            notes[check.note, check.error is None].append(check.tensor)
    for (note, proves_nothing), tensors in notes.items():
        text = f"the comparison proves nothing, as {note}" if proves_nothing else note
        say(("warn", f"  {and_more(tensors[0], len(tensors))}: "), text)
