"""The tuned search finds what networkx's stock matcher finds over the expanded alternatives.

An expression is a nested tuple `(op, *operands)`, or the name of an input.
"""

from itertools import combinations, product

import networkx as nx
from hypothesis import assume, event, given
from hypothesis import strategies as st
from networkx.algorithms.isomorphism import DiGraphMatcher
from tensorflow.core.framework.graph_pb2 import GraphDef

import fusedsl
from fusedsl.matching.match import Anchor
from tests.support.searching import finder_for

COMMUTATIVE = {"Mul", "Maximum"}


def operations(inner):
    return st.one_of(
        st.tuples(st.sampled_from(["Neg", "Relu"]), inner),
        st.tuples(st.sampled_from(["Sub", "Mul", "Maximum"]), inner, inner),
    )


def compounds(inner):
    chains = st.lists(inner, min_size=3, max_size=4).map(lambda parts: ("*", *parts))
    return operations(inner) | chains | st.tuples(st.just("|"), inner, inner)


patterns = st.recursive(st.sampled_from("abc"), compounds, max_leaves=3).flatmap(
    lambda first: operations(
        st.just(first) | st.recursive(st.sampled_from("abc"), compounds, max_leaves=3)
    )
)
values = st.recursive(st.sampled_from("xy"), operations, max_leaves=3)


def written(e):
    if isinstance(e, str):
        return e
    parts = [written(part) for part in e[1:]]
    return f"({f' {e[0]} '.join(parts)})" if e[0] in "*|" else f"{e[0]}({', '.join(parts)})"


def node(op, *operands):
    return (op, *(sorted(operands, key=repr) if op in COMMUTATIVE else operands))


def groupings(parts):
    if len(parts) == 1:
        return set(parts)
    splits = (c for n in range(1, len(parts)) for c in combinations(range(len(parts)), n))
    return {
        node("Mul", left, right)
        for chosen in splits
        for left in groupings([parts[i] for i in chosen])
        for right in groupings([p for i, p in enumerate(parts) if i not in chosen])
    }


def expanded(e):
    if isinstance(e, str):
        return {e}
    if e[0] == "|":
        return expanded(e[1]) | expanded(e[2])
    choices = product(*map(expanded, e[1:]))
    return {each for c in choices for each in (groupings(c) if e[0] == "*" else [node(e[0], *c)])}


def substituted(e, names):
    return names[e] if isinstance(e, str) else node(e[0], *(substituted(p, names) for p in e[1:]))


def inputs_of(e):
    return {e} if isinstance(e, str) else set().union(*map(inputs_of, e[1:]))


def as_networkx(roots):
    """Equal expressions are one vertex. An edge lists its ports, or their number if they commute."""
    graph, stack = nx.DiGraph(), list(roots)
    for e in stack:
        graph.add_node(e, op=None if isinstance(e, str) else e[0])
        for part in () if isinstance(e, str) else e[1:]:
            ports = [i for i, other in enumerate(e[1:]) if other == part]
            graph.add_edge(part, e, ports=len(ports) if e[0] in COMMUTATIVE else ports)
            stack.append(part)
    return graph


def stock_matches(pattern, host):
    """Two inputs may be one tensor, so each way of merging inputs is an alternative too."""
    found = set()
    merges = [dict(zip("abc", image, strict=True)) for image in ("abc", "aac", "aba", "abb", "aaa")]
    for plain, merge in product(expanded(pattern), merges):
        root = substituted(plain, merge)
        matcher = DiGraphMatcher(
            host,
            as_networkx([root]),
            node_match=lambda ours, theirs: theirs["op"] in (None, ours["op"]),
            edge_match=dict.__eq__,
        )
        for mapping in matcher.subgraph_monomorphisms_iter():
            place = {vertex: value for value, vertex in mapping.items()}
            found.add((place[root], frozenset((n, place[merge[n]]) for n in inputs_of(plain))))
    return found


def tuned_matches(pattern, host, random):
    graph, names = GraphDef(), {e: f"n{i}" for i, e in enumerate(host)}
    for e, name in names.items():
        parts = [] if isinstance(e, str) else [names[part] for part in e[1:]]
        if e[0] in COMMUTATIVE:
            random.shuffle(parts)
        for i, part in enumerate(parts):
            if random.random() < 0.2:
                parts[i] = graph.node.add(name=f"{name}/read{i}", op="Identity", input=[part]).name
        graph.node.add(name=name, op=e[0] if parts else "Placeholder", input=parts)
    declared = ", ".join(f"{name}?" for name in sorted(inputs_of(pattern)))
    (rule,) = fusedsl.parse_rules(
        f"rule R {{\ninput {declared}\noutput y\nmatch {{ y = {written(pattern)} }}\nreplace {{ y = 0 }}\n}}"
    )
    finder, anchors = finder_for(rule, graph)
    root = finder.search.pattern.roots[0].vertex
    value, found = {name: e for e, name in names.items()}, set()
    for start in anchors.everywhere(finder.search.pattern, root):
        for match in finder.matches(Anchor(root, start)):
            tensors = match.bindings.tensors
            bound = (
                (v.name, value[tensors[v].source.node.name]) for v in rule.inputs if v in tensors
            )
            found.add((value[start.node.name], frozenset(bound)))
    return found


@given(patterns, st.lists(values, min_size=4, max_size=4), st.randoms(use_true_random=False))
def test_both_searches_find_the_same(pattern, fillers, random):
    alternatives = sorted(expanded(pattern), key=repr)
    assume(len(alternatives) <= 60)
    fillers = [substituted(each, {"x": "x", "y": "y"}) for each in fillers]
    plants = [
        substituted(
            random.choice(alternatives), dict(zip("abc", random.choices(fillers, k=3), strict=True))
        )
        for _ in range(2)
    ]
    host = as_networkx([*plants, *fillers])
    expected = stock_matches(pattern, host)
    event("matches", min(len(expected), 3))
    assert tuned_matches(pattern, host, random) == expected
