"""Small rules, applied to traced graphs."""

import numpy as np

import fusedsl
from tests.support import graphs


def data(t, shape, *open_sizes):
    array = np.random.default_rng(len(t.feeds)).normal(size=shape).astype("float32")
    return t.input(array, [*open_sizes, *shape[len(open_sizes) :]])


def rule(t, inputs, match, replace, rest=""):
    text = f"input {inputs}\noutput y\n{rest}\nmatch {{ {match} }}\nreplace {{ {replace} }}"
    return f"dialect {t.dialect}\nrule R {{\n{text}\n}}"


def fused(t, y, *parts, **named):
    """The result, once it is known to compute the same."""
    original = t.model([y])
    result = fusedsl.apply(fusedsl.parse_rules(rule(t, *parts, **named)), original)
    graphs.assert_close(t.run(result.model, [y]), t.run(original, [y]))
    return result


def ops(result):
    model = result.model
    names = (
        [n.op_type for n in model.graph.node]
        if hasattr(model, "graph")
        else [n.op for n in model.node]
    )
    return sorted(op for op in names if op not in ("Const", "Constant", "Placeholder"))
