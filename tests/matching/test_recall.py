"""Remembered searches give what fresh ones do."""

import pytest

from fusedsl.hosts import registry
from fusedsl.matching import recall
from fusedsl.matching.finder import Finder
from fusedsl.rewriting.driver import Driver
from tests.support.data import shipped
from tests.support.mutants import mutants, subject


@pytest.mark.parametrize("rule", [rule.name for rule in shipped() if rule.dialect == "tensorflow"])
def test_mutants_beside_their_original(rule, monkeypatch):
    """The original comes first, so that each mutant is first held against the memory of it."""
    original, _, fusion = subject(rule)
    copies = [original, *(mutant.graph for mutant in mutants(original, fusion.replaced)), original]
    graph = type(original)(versions=original.versions)
    for index, copy in enumerate(copies):
        for old in copy.node:
            graph.node.append(old)
            node, prefix = graph.node[-1], f"m{index:04}/"
            node.name = prefix + old.name
            node.input[:] = [f"^{prefix}{t[1:]}" if t[0] == "^" else prefix + t for t in old.input]
            node.attr.pop("_class", None)
            if "frame_name" in node.attr:
                node.attr["frame_name"].s += prefix.encode()

    def outcome():
        driver = Driver(
            [Finder(each) for each in shipped(rule) if each.dialect == "tensorflow"],
            set(),
            explains_scopes=False,
        )
        _, ledger = driver.run(registry.adopt(graph).graphs({})[0][1], None, (), rewrite=False)
        return [done.fusion for done in ledger.done], list(ledger.refusals(everything=True))

    remembered = outcome()
    monkeypatch.setattr(recall, "MOST_MEMORIES", 0)
    assert remembered == outcome()
    assert len(remembered[0]) >= 2
