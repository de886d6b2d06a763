"""The memo of searches changes nothing but the time."""

import re
from collections import Counter
from dataclasses import dataclass

import onnx
import pytest

import fusedsl
from fusedsl.matching import memo
from fusedsl.matching.tracing import MISS, Untraceable, trace
from tests.benchmarks import workloads
from tests.support.data import MODELS, ROOT, sample, shipped
from tests.support.mutants import mutants, subject


@pytest.fixture
def compare(monkeypatch):
    """Fuses with a trace of nearly every search, and with none. Returns how often traces hit."""
    counts, replay = Counter(), memo.Memo.replay

    def counting(self, *arguments):
        before = self._hits
        result = replay(self, *arguments)
        counts["hits"] += self._hits - before
        return result

    monkeypatch.setattr(memo.Memo, "replay", counting)
    monkeypatch.setattr(memo, "_SEARCHES_PER_TRACE", 1)
    monkeypatch.setattr(memo, "_MOST_FIRST_TRACES", 40)

    def run(rules, model):
        results = []
        for least in (float("inf"), 1):
            monkeypatch.setattr(memo, "LEAST_SEARCHES", least)
            results.append(fusedsl.apply(rules, model))
        assert results[0] == results[1]
        return counts["hits"]

    return run


@pytest.mark.parametrize(
    "name",
    ["zoo/bert_tf1_15", "zoo/bert_torch_opset13.onnx", "transformers/llama_past_script_eager.onnx"],
)
def test_real_exports(compare, name):
    if name.endswith(".onnx"):
        model = fusedsl.apply(fusedsl.RuleSet(()), onnx.load(MODELS / name), opset=23).model
    else:
        model = sample(name).graph
    assert compare(shipped(), model) > 10


@pytest.mark.parametrize("rule", ["GeluTanh", "LayerNorm", "ClipBoxes", "BasicLSTMCell"])
def test_layers_that_differ_in_one_place(compare, rule):
    graph, _, fusion = subject(rule)
    merged = type(graph)(versions=graph.versions)
    variants = [graph, graph, *(each.graph for each in mutants(graph, fusion.replaced, 25)), graph]
    for index, variant in enumerate(variants):
        workloads.add_copy(merged, variant, index)
    for node in merged.node[len(graph.node) :]:
        if node.op == "Placeholder":  # unknown sizes are only alike if they are the same ones
            node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
            node.input.append(f"m0/{node.name.partition('/')[2]}")
    assert compare(shipped(rule), merged) > 1


@dataclass(eq=False)
class Box:
    item: object
    other: object = None


@pytest.mark.parametrize(
    ("first", "second"),
    [(1, 1.0), (1, True), (0.0, -0.0), ((1, 2), (1, 2, 3)), ((1,), [1]), ({"a": 1}, {"a": 2})],
)
def test_answers_that_python_may_call_equal_are_told_apart(first, second):
    replay = trace(lambda box: [box, box.item], [Box(first)], ())
    alike = Box(first, "not asked for")
    assert replay(alike) == [alike, first]
    assert replay(Box(second)) is MISS


def test_objects_must_be_shared_in_the_same_way():
    a, b = Box(1), Box(1)
    for traced, other in ((Box(a, a), Box(a, b)), (Box(a, b), Box(b, b))):
        replay = trace(lambda box: box.item is box.other, [traced], ())
        assert (replay(traced), replay(other)) == (traced.item is traced.other, MISS)


def test_what_cannot_be_noted_ends_the_trace():
    def forgiving(box):
        try:
            return box.missing
        except Exception:
            return None

    for function in (forgiving, lambda box: setattr(box, "item", 2), repr):
        with pytest.raises(Untraceable):
            trace(function, [Box(1)], ())


def test_the_search_asks_no_node_for_its_type():
    for path in (
        p
        for name in ("analysis", "compiling", "matching")
        for p in (ROOT / "fusedsl" / name).rglob("*.py")
    ):
        assert not re.search(
            r"type\(.*\) (is|in) (not )?\(?\w*(Node|Value|Body)\b", path.read_text()
        ), path
