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


@pytest.mark.parametrize("with_scores", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("suppression", ["V2(b, s, 10, 0.7", "V3(b, s, 10, 0.7, -1e999"])
def test_ties_and_the_lowest_scores_go_as_in_the_model(suppression, is_sorted, with_scores):
    graph = graphs.build(
        f"""
boxes = Placeholder(dtype="float32", shape=[200, 4])
scores = Placeholder(dtype="float32", shape=[200])
top = TopKV2(scores, Minimum(50, Size(scores)), sorted={is_sorted})
limit = Cast(Tile(ReverseV2([500, 500], [0]), [2]), DstT="float32")
b = Minimum(Maximum(GatherV2(boxes, top[1], 0), 0.0), limit)
s = Identity(top[0])
chosen = NonMaxSuppression{suppression})
y = GatherV2(b, chosen, 0)
{"z = GatherV2(s, chosen, 0)" if with_scores else ""}"""
    )
    scope, outside = "generate_rpn_proposals/", ("boxes", "scores")
    for node in graph.node:
        node.name = node.name if node.name in outside else scope + node.name
        node.input[:] = [text if text in outside else scope + text for text in node.input]
    result = fusedsl.apply(RULES, graph, runnable=True)
    assert len(result.fusions) == 1
    random = np.random.default_rng(0)
    corners, logits = random.uniform(0, 400, (200, 2)), random.normal(size=200)
    for scores in (np.where(logits > 2, logits, np.finfo("float32").min), logits > 0):
        feeds = {"boxes:0": np.concatenate([corners, corners + 30], 1), "scores:0": scores}
        fetches = result.fusions[0].outputs
        graphs.assert_close(
            graphs.run(result.model, feeds, fetches), graphs.run(graph, feeds, fetches)
        )
