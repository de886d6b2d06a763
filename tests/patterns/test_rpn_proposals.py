import json

import numpy as np
import pytest

import fusedsl
from tests.support import graphs
from tests.support.data import MODELS, PATTERNS, sample

RULES = fusedsl.load_rules(PATTERNS / "rpn_proposals.fuse")
FROZEN = sorted(path.stem for path in (MODELS / "rpn").glob("*.pb"))


@pytest.mark.parametrize("name", FROZEN)
def test_the_fusions_that_are_due(name):
    due = json.loads((MODELS / "rpn" / f"{name}.json").read_text())["RpnProposals"]
    result = fusedsl.apply(RULES, sample(f"rpn/{name}").graph)
    assert [fusion.scope for fusion in result.fusions] == sorted(due)
    nodes = {node.name: node for node in result.model.node}
    for fusion in result.fusions:
        stored = graphs.attributes_of(nodes[fusion.node])
        assert (nodes[fusion.node].op, fusion.node) == ("RpnProposals", f"{fusion.scope}/boxes")
        for key, value in due[fusion.scope].items():
            assert (stored[key], fusion.attrs[key]) == (np.float32(value), value)
        assert stored["score_filter"] or stored["score_threshold"] == 0


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("deduplicated_tf1_15", "scope-count", "holds 2 Where"),
        ("expand_dims_tf1_5", "scope-exclude", "excludes ExpandDims"),
        ("inner_use_tf1_5", "read-outside", "is read by task_0/best_score (Max)"),
    ],
)
def test_what_must_not_fuse_says_why(name, code, words):
    graph = sample(f"rpn/{name}").graph
    result = fusedsl.apply(RULES, graph)
    (skip,) = result.skipped
    assert result.model == graph
    assert (skip.rule, skip.code) == ("ScopeRpnProposalsPass", code)
    assert skip.where == "task_0/generate_rpn_proposals"
    assert words in skip.reason


def test_a_scope_with_the_right_counts_and_other_wiring_names_the_node():
    graph = sample("rpn/detector_tf1_5").graph
    node = next(node for node in graph.node if node.name.endswith("proposals/Greater"))
    node.op = "GreaterEqual"
    (skip,) = fusedsl.apply(RULES, graph).skipped
    assert (skip.rule, skip.code) == ("ScopeRpnProposalsPass", "wiring")
    assert f"{node.name}, read by" in skip.reason
    assert "is GreaterEqual, where the rule wants Greater" in skip.reason


def test_k_is_told_from_a_folded_size_in_either_order():
    graph = sample("rpn/unfiltered_tf1_15").graph
    next(node for node in graph.node if node.name.endswith("proposals/Minimum")).input.reverse()
    assert [fusion.attrs["k"] for fusion in fusedsl.find(RULES, graph)] == [144]
