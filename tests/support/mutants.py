"""One-step mutants of a matched region, for every shipped rule."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import chain, combinations

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import fusedsl
from fusedsl.hosts.tensorflow.layouts import put_channels_last
from tests.models import export
from tests.support import graphs
from tests.support.data import MODELS, SCALE, Sample, sample, sample_names, shipped

# Each op is changed to its neighbours in its family, all of which take the same operands.
FAMILIES = [
    ["Add", "Sub", "AddV2", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference", "Pow"],
    ["Sigmoid", "Tanh", "Erf", "Erfc", "Exp", "Sqrt", "Rsqrt", "Square", "Neg", "Round", "Relu6"],
    ["Greater", "GreaterEqual", "Less", "LessEqual"],
    ["Mean", "Sum", "Prod", "Max"],
    ["All", "Any"],
    ["LogicalAnd", "LogicalOr"],
    ["Size", "Shape"],
]
_LARGE = 500


@dataclass
class Mutant:
    what: str
    nodes: tuple[str, ...]
    graph: object


@cache
def subject(rule):
    """The smallest test model in which a rule fuses, cut off after its first fusion."""
    (op,) = {each.op for each in shipped(rule) if each.dialect == "tensorflow"}
    likely = [n for n in sample_names() if n.startswith(("rpn/", "zoo/")) or f"/{op}_" in n]
    likely += [f"passes/{path.stem}" for path in (MODELS / "passes").glob("*.pb")]
    likely.append("tensorpack/tp_2018aug_fpn")
    likely.sort(key=lambda name: ("half" in name or "16" in name, len(sample(name).data)))
    fresh = (Sample(*export.freeze(b)) for name, b in export.cases() if name.startswith(f"{op}_"))
    for case in chain(map(sample, likely), fresh):
        fusions = fusedsl.find(shipped(rule), case.graph)
        if fusions:
            ends = [tensor.split(":")[0] for tensor in fusions[0].outputs]
            graph, feeds = tf.compat.v1.graph_util.extract_sub_graph(case.graph, ends), case.feeds
            if len(graph.node) > _LARGE:
                graph, feeds = _without_backbone(graph, feeds, fusions[0], ends)
            return (
                graph,
                {k: feeds[k] for k in feeds if any(f"{n.name}:0" == k for n in graph.node)},
                fusions[0],
            )
    raise AssertionError(f"no test model holds {rule}")


def _without_backbone(graph, feeds, fusion, ends):
    """With the region's float inputs fed, so that each mutant is quick to read and to run."""
    read = {text for node in graph.node if node.name in fusion.replaced for text in node.input}
    made = (node for node in graph.node if node.name in read and node.input)
    names = [f"{node.name}:0" for node in made if node.name not in fusion.replaced]
    arrays = run_on_any_cpu(graph, feeds, names)
    arrays = {name: each for name, each in arrays.items() if each.dtype.kind == "f" and each.ndim}
    for node in graph.node:
        if (array := arrays.get(f"{node.name}:0")) is not None:
            with tf.Graph().as_default():
                fed = tf.compat.v1.placeholder(array.dtype, (None, *array.shape[1:]), node.name)
            node.CopyFrom(fed.op.node_def)
    return tf.compat.v1.graph_util.extract_sub_graph(graph, ends), feeds | arrays


def run_on_any_cpu(graph, feeds, fetches):
    copy = type(graph).FromString(graph.SerializeToString())
    put_channels_last(copy.node, is_function=False)
    return graphs.run(copy, feeds, fetches)


def affordable(graph, nodes):
    """How many mutants of this graph hold that many nodes in all."""
    return SCALE * nodes // max(len(graph.node), 100)


def mutants(graph, region, most=None):
    """All of them, or a seeded sample of `most`. The functions of a While are changed too."""
    edits = list(_edits(graph, region))
    if most and len(edits) > most:
        edits = random.Random(0).sample(edits, most)
    for what, change, function, names in edits:
        copy = type(graph)()
        copy.CopyFrom(graph)
        copies = graphs.all_nodes(copy)
        change(*(copies[function, name] for name in names))
        yield Mutant(f"{', '.join(names)}: {what}", names, copy)


def results_of(mutant, feeds, fusion):
    """None if the mutant is no model at all."""
    try:
        return run_on_any_cpu(mutant.graph, feeds, fusion.outputs)
    except (ValueError, tf.errors.OpError):
        return None


def _edits(graph, region):
    nodes = [node for node in graph.node if node.name in region]
    looped = {value.func.name for node in nodes for value in node.attr.values()} - {""}
    for (function, name), node in graphs.all_nodes(graph).items():
        if function in looped or (function is None and name in region):
            for what, change in _changes(node):
                yield what, change, function, (name,)
    for a, b in combinations([node for node in nodes if node.op == "NextIteration"], 2):
        if a.attr["T"] == b.attr["T"]:
            yield "back edges swapped", _swap_first_inputs, None, (a.name, b.name)
    gates = [
        n for n in nodes if n.input and n.op != "Identity" and "split" in n.input[0].split("/")[-1]
    ]
    for a, b in combinations(gates, 2):
        if a.input[0] != b.input[0] and a.input[0].split(":")[0] == b.input[0].split(":")[0]:
            yield "gates swapped", _swap_first_inputs, None, (a.name, b.name)


def _swap_first_inputs(a, b):
    a.input[0], b.input[0] = b.input[0], a.input[0]


def _changes(node):
    for family in (family for family in FAMILIES if node.op in family):
        for step in (-1, 1):
            op = family[(family.index(node.op) + step) % len(family)]
            yield f"op {op}", lambda n, op=op: setattr(n, "op", op)
    data = [text for text in node.input if not text.startswith("^")]
    for i in range(len(data) - 1):
        if data[i] != data[i + 1]:

            def swap(n, i=i):
                n.input[i], n.input[i + 1] = n.input[i + 1], n.input[i]

            yield f"operands {i} and {i + 1} swapped", swap
    if node.op == "Const":
        for what, value in _other_values(tf.make_ndarray(node.attr["value"].tensor)):
            yield what, lambda n, v=value: n.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(v))
        return
    for attribute in op_def_registry.get(node.op).attr:
        key = attribute.name
        old = node.attr.get(key, attribute.default_value)
        field = {"bool": "b", "int": "i", "float": "f"}.get(attribute.type)
        if field and key != "N":
            value = {"b": not old.b, "i": old.i + 1, "f": old.f * 2 + 0.01}[field]
            yield f"{key} = {value}", lambda n, k=key, f=field, v=value: setattr(n.attr[k], f, v)


def _other_values(value):
    if value.dtype.kind in "if" and value.size:
        bumped = value.copy()
        bumped.flat[-1] = bumped.flat[-1] + 1 if np.isfinite(bumped.flat[-1]) else 0.5
        yield "constant + 1", bumped
        if value.dtype.kind == "f" and np.isfinite(value).all() and value.any():
            yield "constant * 1.01", (value * 1.01).astype(value.dtype)
    if value.ndim == 0:
        yield "constant of rank 3", value.reshape(1, 1, 1)
