"""Random graphs with planted patterns, outside readers, control edges and shared constants."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import event, given
from hypothesis import strategies as st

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
