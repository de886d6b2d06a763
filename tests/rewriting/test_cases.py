"""Each case in cases/ gives rules, a graph, and what must be reported and left."""

from pathlib import Path

import pytest

import fusedsl
from tests.support import graphs
from tests.support.data import read_cases

CASES = {
    f"{path.stem}: {title}": case
    for path in sorted(Path(__file__).with_name("cases").glob("*.txt"))
    for title, case in read_cases(path).items()
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case):
    rules, graph = fusedsl.parse_rules(case["rules"]), graphs.build(case["graph"])
    outputs = case.get("outputs", "").split()
    result = fusedsl.apply(rules, graph, outputs=outputs)

    report = [
        f"fused {f.rule} at {f.node}" + "".join(f" {k}={v}" for k, v in f.attrs.items())
        for f in result.fusions
    ]
    report += [f"skipped {s.rule} at {s.where} [{s.code}]: {s.reason}" for s in result.skipped]
    assert (report or ["no match"]) == case["expect"].splitlines()
    if not result.fusions:
        assert result.model == graph
        return
    if "after" in case:
        assert graphs.listing(result.model) == case["after"].splitlines()
    assert graphs.is_sorted(result.model)

    runnable = fusedsl.apply(rules, graph, outputs=outputs, runnable=True).model
    read = {text.lstrip("^").split(":")[0] for node in graph.node for text in node.input}
    ends = [f"{node.name}:0" for node in graph.node if node.name not in read and node.op != "NoOp"]
    feeds, fetches = graphs.random_feeds(graph), case.get("fetch", "").split() or ends + outputs
    graphs.assert_close(graphs.run(runnable, feeds, fetches), graphs.run(graph, feeds, fetches))
