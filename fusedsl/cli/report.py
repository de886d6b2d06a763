"""The page that `apply --report` writes. It holds no script and fetches nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fusedsl.cli.drawing import Box, draw, text
from fusedsl.cli.summary import place
from fusedsl.engine import Run
from fusedsl.errors import plural
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.matching.formulas import show
from fusedsl.matching.refusals import Refusal
from fusedsl.rewriting.ledger import Done, Ledger

_STYLE = Path(__file__).with_name("report.css")


def page(run: Run, model_name: str) -> str:
    """`run` must have kept its plans."""
    fusions, skips = defaultdict(list), defaultdict(list)
    for ledger in run.ledgers:
        for done in ledger.done:
            fusions[done.fusion.rule].append(done)
        for refusal in ledger.refusals():
            skips[refusal.rule, refusal.code].append((refusal, ledger))
    figures = {
        "nodes before": run.nodes_before,
        "nodes after": run.nodes_after,
        "fused": len(run.done),
        "skipped": sum(map(len, skips.values())),
    }
    errors = [check.error for check in run.checks if check.error is not None]
    verified = f"<p>Verified on {plural(len(errors), 'tensor')}; the largest error is {max(errors, default=0):.2g}.</p>"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>fusedsl: {text(model_name)}</title><style>{_STYLE.read_text('utf-8')}</style>",
        f'<h1>{text(model_name)}</h1><div class="figures">',
        *(f"<div><b>{number:,}</b> {name}</div>" for name, number in figures.items()),
        "</div>" + verified * bool(errors),
        *(line for rule in sorted(fusions) for line in _fusions(fusions[rule])),
        *(line for key in sorted(skips) for line in _skips(skips[key])),
    ]
    return "\n".join(parts) + "\n"


def _fusions(group: Sequence[Done]) -> Iterator[str]:
    fusion, plan = group[0].fusion, group[0].plan
    assert plan is not None
    view = plan.match.bindings.view
    yield f"<section><h2>{text(fusion.op)} <small>{len(group):,} fused by {text(fusion.rule)}</small></h2>"
    yield f"<p>As at <code>{text(place(fusion.scope or fusion.node, fusion.function))}</code></p>"
    before = _excerpt(view, plan.match.operations, "")
    new = {node.name: node for node in plan.nodes if node.values is None and not node.is_alias}
    boxes = {
        name: Box(node.schema.name, "fused" if node is plan.main else "op")
        for name, node in new.items()
    }
    reads = {
        name: [t for t in node.inputs if t and (t[0] in new or t in plan.match.inputs)]
        for name, node in new.items()
    }
    after = _picture(view, boxes, reads) if new else "<p>Nothing is left to compute.</p>"
    yield f'<div class="pair"><figure><figcaption>Before</figcaption>{before}</figure>'
    yield f"<figure><figcaption>After</figcaption>{after}"
    yield _table(("attribute", "value"), ((k, show(v)) for k, v in fusion.attrs.items())) * bool(
        fusion.attrs
    )
    yield f"</figure></div><details><summary>All {len(group):,}</summary>"
    yield _table(
        ("node", "replaced", "attributes"),
        (
            (
                place(f.node, f.function),
                len(f.replaced),
                ", ".join(f"{k} = {show(v)}" for k, v in f.attrs.items()),
            )
            for f in (done.fusion for done in group)
        ),
    )
    yield "</details></section>"


def _skips(group: Sequence[tuple[Refusal, Ledger]]) -> Iterator[str]:
    refusal, ledger = group[0]
    yield f'<section class="skip"><h2>Skipped <small>{len(group):,} by {text(refusal.rule)} [{refusal.code}]</small></h2>'
    yield f"<p>At <code>{text(place(refusal.where, ledger.label))}</code>: {text(refusal.reason)}</p>"
    view = ledger.original
    names = {name for name in (*refusal.nodes, refusal.culprit) if view and name in view.nodes}
    if view and names:
        yield f"<figure>{_excerpt(view, names, refusal.culprit)}</figure>"
    yield f"<details><summary>All {len(group):,}</summary>"
    yield _table(("where", "reason"), ((place(r.where, each.label), r.reason) for r, each in group))
    yield "</details></section>"


def _excerpt(view: View, names: Iterable[str], culprit: str) -> str:
    """Some ops of the graph and what they read, Identity nodes and small constants aside."""
    boxes = {name: Box(view.nodes[name].op, "fault" if name == culprit else "op") for name in names}

    def is_shown(tensor: Tensor) -> bool:
        source = view.source(tensor)[0]
        return source in boxes or not view.is_constant(source) or source != tensor[0]

    reads = {name: [t for t in view.nodes[name].inputs if t and is_shown(t)] for name in boxes}
    return _picture(view, boxes, reads)


def _picture(view: View, boxes: Mapping[str, Box], reads: Mapping[str, Sequence[Tensor]]) -> str:
    edges = sorted(
        {
            (t[0] if t[0] in boxes else view.source(t)[0], name)
            for name in reads
            for t in reads[name]
        }
    )
    outside = {
        source: Box(source.rpartition("/")[2][-24:], "outside")
        for source, _ in edges
        if source not in boxes
    }
    back = [e for e in edges if e[0] in view.nodes and view.role(e[0]) is Role.NEXT_ITERATION]
    return draw({**outside, **boxes}, [edge for edge in edges if edge not in back], back)


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = ("<tr>" + "".join(f"<td>{text(cell)}" for cell in row) for row in rows)
    return f"<table><tr>{''.join(f'<th>{title}' for title in heading)}{''.join(cells)}</table>"
