"""Random graphs with planted patterns, outside readers, control edges and shared constants."""

import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx
import pytest
from hypothesis import event, given
from hypothesis import strategies as st
from networkx.algorithms.isomorphism import categorical_multiedge_match

import fusedsl
from tests.support import graphs

RULES = {
    "Gate": """
        op Gate(x) -> y {
            attr k: float
            body { y = x / (1.0 + Exp(-k * x)) }
        }
        rule Gate {
            input x
            output y
            const k: float
            match { y = x * Sigmoid(k * x) }
            replace { y = Gate(x, k = k) }
        }""",
    "Pair": """
        op Pair(a, b) -> p, q
        rule Pair {
            input a, b
            output p, q
            match {
                p = Tanh(a)
                q = p - b
            }
            replace { p, q = Pair(a, b) }
        }""",
    "Fork": """
        op Fork(a) -> p, q {
            body {
                p = Cos(Sin(a))
                q = Abs(Sin(a))
            }
        }
        rule Fork {
            input a
            output p, q?
            match {
                s = Sin(a)
                p = Cos(s)
                q = Abs(s)
            }
            replace { p, q = Fork(a) }
        }""",
    "Halve": """
        rule Halve {
            input a, b
            output y
            match { y = 0.5 * Sigmoid(a) * b }
            replace { y = (Tanh(a / 2.0) + 1.0) * (b / 4.0) }
        }""",
}
PLANTS = [
    ["{0} = Mul({k}, {a})", "{1} = Sigmoid({0})", "{2} = Mul({a}, {1})"],
    ["{0} = Mul({a}, {k})", "{1} = Identity(Sigmoid({0}))", "{2} = Mul({1}, Identity({a}))"],
    ["{0} = Tanh({a})", "{1} = Neg({b})", "{2} = Sub({0}, {b})"],
    ["{0} = Sin({a})", "{1} = Cos({0})", "{2} = Abs({0})"],
    ["{0} = Sigmoid({a})", "{1} = Mul({0}, {b})", "{2} = Mul(half, {1})"],
    ["{0} = Identity({a})", "{1} = AddV2({0}, {k})", "{2} = Sub({1}, {b})"],
]


@st.composite
def planted_graphs(draw):
    """Several plants, whose lines are interleaved so that they can read one another's parts."""
    lines = ["x = Placeholder(dtype='float32', shape=[3])", "half = Const(0.5)", "two = Const(2.0)"]
    tensors, growing = ["x"], []
    for index in range(draw(st.integers(1, 6))):
        names = [f"n{draw(st.integers(0, 9))}_{index}_{part}" for part in range(3)]
        growing.append((list(draw(st.sampled_from(PLANTS))), names, {}))
    while growing:
        todo, names, chosen = plant = draw(st.sampled_from(growing[:2]))
        template = todo.pop(0)
        for key in "abk":
            if f"{{{key}}}" in template and key not in chosen:
                chosen[key] = draw(
                    st.sampled_from(["half", "two", "1.5"] if key == "k" else tensors[::-1])
                )
        line = template.format(*names, **chosen)
        if draw(st.integers(0, 5)) == 5:
            line = f"{line[:-1]}, after=[{draw(st.sampled_from([*tensors, 'two']))}])"
        lines.append(line)
        tensors.append(line.split()[0])
        if not todo:
            growing.remove(plant)
    return graphs.build("\n".join(lines))


@cache
def in_files(*order):
    with TemporaryDirectory() as folder:
        for index, name in enumerate(order):
            Path(folder, f"{index}.fuse").write_text(RULES[name])
        return fusedsl.load_rules(folder)


ALL = fusedsl.parse_rules("\n".join(RULES.values()))


@given(planted_graphs())
def test_every_name_that_is_left_fetches_the_same_value(graph):
    result = fusedsl.apply(ALL, graph, runnable=True)
    event("fused", bool(result.fusions))
    for skip in result.skipped:
        event(skip.code)
    read = {text.lstrip("^").split(":")[0] for node in graph.node for text in node.input}
    old, left = ({node.name for node in each.node} for each in (graph, result.model))
    assert old - read <= left
    assert graphs.is_sorted(result.model)
    feeds, fetches = graphs.random_feeds(graph), [f"{name}:0" for name in sorted(old & left)]
    graphs.assert_close(graphs.run(result.model, feeds, fetches), graphs.run(graph, feeds, fetches))


@given(planted_graphs(), st.permutations(list(RULES)), st.randoms(use_true_random=False))
def test_order_changes_no_fusion(graph, order, random):
    shuffled = type(graph)(
        versions=graph.versions, node=random.sample(list(graph.node), len(graph.node))
    )
    first = fusedsl.apply(ALL, graph)
    second = fusedsl.apply(in_files(*order), shuffled)
    assert (second.fusions, second.skipped) == (first.fusions, first.skipped)
    assert sorted(graphs.listing(second.model)) == sorted(graphs.listing(first.model))


@given(planted_graphs(), st.booleans())
def test_a_second_run_changes_nothing(graph, runnable):
    once = fusedsl.apply(ALL, graph, runnable=runnable).model
    assert fusedsl.apply(ALL, once, runnable=runnable).model == once


def renamed(graph, random):
    """A copy with shuffled names and order, and the old name of each new one."""
    fresh = [f"v{index}" for index in range(len(graph.node))]
    names = dict(
        zip((node.name for node in graph.node), random.sample(fresh, len(fresh)), strict=True)
    )
    copy = type(graph)(versions=graph.versions, node=random.sample(list(graph.node), len(fresh)))
    for node in copy.node:
        node.name = names[node.name]
        node.input[:] = [re.sub(r"[^^:]+", lambda m: names[m[0]], t, count=1) for t in node.input]
    return copy, {new: old for old, new in names.items()}


def wiring(graph):
    """Without names: one vertex for each node, and the ports on the edges."""
    result = nx.MultiDiGraph()
    for node in graph.node:
        result.add_node(
            node.name, op=(node.op, str(node.attr.get("value")), str(node.attr.get("k")))
        )
        for index, text in enumerate(node.input):
            name, _, port = text.lstrip("^").partition(":")
            result.add_edge(name, node.name, ports=None if text[0] == "^" else (port, index))
    return result


@given(planted_graphs(), st.randoms(use_true_random=False))
def test_names_change_no_fusion(graph, random):
    """Where two choices mirror each other, names pick one, so the results need only be alike."""
    first, second = (fusedsl.apply(ALL, each) for each in (graph, renamed(graph, random)[0]))
    event("fusions", min(len(first.fusions), 3))
    assert sorted(f.rule for f in first.fusions) == sorted(f.rule for f in second.fusions)
    assert nx.is_isomorphic(
        wiring(first.model),
        wiring(second.model),
        node_match=dict.__eq__,
        edge_match=categorical_multiedge_match("ports", None),
    )


# Its guard asks what is known, so it notices any fact that another rule adds or loses.
WATCHER = """
    op Watched(a) -> y { attr rank: int, width: int }
    rule Watcher {
        input a
        output y
        match { y = Softplus(Softsign(a)) }
        where not known(shape(a)[0]) or shape(a)[0] > 1
        replace {
            y = Watched(a, rank = rank(a) if known(rank(a)) else -1,
                        width = shape(a)[-1] if known(shape(a)[-1]) else -1)
        }
    }"""
OTHERS = """
    op Opaque(a) -> y
    rule Hide {
        input a
        output y
        match { y = Exp(Neg(a)) }
        replace { y = Opaque(a) }
    }
    rule Ask {
        input a
        output y
        match { y = Cos(a) }
        where rank(a) == 2
        replace { y = Opaque(a) }
    }
    rule HideSizes {
        input a
        output y
        match { y = Abs(Shape(a)) }
        replace { y = Opaque(a) }
    }"""
STEPS = [
    "Exp(Neg({}))",
    "Cos({})",
    "Lgamma({})",
    "Fill(Abs(Shape({})), 1.0)",
    "Softplus(Softsign({}))",
]


@given(
    st.sampled_from([[1, 4], [5, 4], [None, 4], None]),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 2)), min_size=2, max_size=7),
)
def test_a_verdict_does_not_depend_on_rules_that_touch_other_nodes(shape, steps):
    """The shape walk does not know Lgamma, so TensorFlow is asked about what follows one."""
    lines = [f"t0 = Placeholder(dtype='float32', shape={shape})"]
    for index, (step, back) in enumerate([*steps, (STEPS[-1], 0)]):
        lines.append(f"t{index + 1} = {step.format(f't{max(0, index - back)}')}")
    graph = graphs.build("\n".join(lines))

    def verdicts(text):
        result = fusedsl.apply(fusedsl.parse_rules(text), graph)
        fused = [(f.node, f.attrs) for f in result.fusions if f.rule == "Watcher"]
        return fused, [skip for skip in result.skipped if skip.rule == "Watcher"]

    alone = verdicts(WATCHER)
    event("refused", bool(alone[1]))
    assert verdicts(WATCHER + OTHERS) == alone


@pytest.mark.parametrize("others", ["", OTHERS])
def test_a_guard_sees_what_only_tensorflow_can_tell_whatever_else_asks(others):
    graph = graphs.build(
        "x = Lgamma(Placeholder(dtype='float32', shape=[1, 4]))\n"
        "y = Softplus(Softsign(x))\nz = Cos(x)"
    )
    result = fusedsl.apply(fusedsl.parse_rules(WATCHER + others), graph)
    assert [(skip.rule, skip.code) for skip in result.skipped] == [("Watcher", "guard")]
