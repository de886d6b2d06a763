"""Whole detectors from tensorpack's own code."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import fusedsl
from fusedsl.hosts.tensorflow.layouts import put_channels_last
from tests.support import graphs
from tests.support.checks import by_score
from tests.support.data import MODELS, PATTERNS, sample, shipped

C4 = {"RpnProposals": 1, "DecodeBbox": 2, "ROIAlign": 1, "ClipBoxes": 1, "Conv2D": 13}
FPN = {"RpnProposalsWithScores": 5, "DecodeBbox": 6, "ROIAlign": 4, "ClipBoxes": 1, "Conv2D": 17}
COUNTS = {
    "tp_2018feb_c4": C4 | {"FastrcnnPredictions": 1},
    "tp_2018aug_fpn": FPN | {"FastrcnnPredictions": 1},
    "tp_2023_fpn_levels": FPN,
}


@pytest.mark.parametrize("name", COUNTS)
def test_every_part_of_a_detector(name):
    case = sample(f"tensorpack/{name}")
    bare = fusedsl.apply(shipped(), case.graph)
    assert (Counter(fusion.op for fusion in bare.fusions), bare.skipped) == (COUNTS[name], [])
    runnable = fusedsl.apply(shipped(), case.graph, runnable=True).model
    # Without a padded border, rounding decides whether a sample on the image's edge is inside it.
    but = ["ROIAlign"] if name == "tp_2018feb_c4" else []
    copy = type(runnable).FromString(runnable.SerializeToString())
    with_kernels = graphs.use_kernels(bare.model, copy, but)
    for graph in (runnable, with_kernels):
        put_channels_last(graph.node, is_function=False)
        results = graphs.run(graph, case.feeds, case.results)
        graphs.assert_close(by_score(results), by_score(case.results))


def test_verifying_needs_no_kernels_for_channels_first(cli):
    model = MODELS / "tensorpack" / "tp_2023_fpn_levels.pb"
    feeds = model.with_suffix(".io.npz")
    status, out, _ = cli("apply", PATTERNS, model, "--verify", "--feeds", feeds, "--dry-run")
    assert (status, "35 fused tensors and 3 model outputs agree" in out) == (0, True)


@pytest.mark.parametrize("in_function", [False, True])
def test_wrapped_ops_give_what_channels_last_ones_do(in_function):
    kernel = np.random.default_rng(0).normal(size=(3, 2, 4, 4)).astype("float32")

    def layers(x, layout, arrange):
        padding = arrange([[0, 0], [1, 2], [0, 1], [0, 0]])
        x = tf.nn.conv2d(x, kernel, arrange([1, 2, 1, 1]), padding, layout)
        x = tf.nn.max_pool2d(x, arrange([1, 1, 2, 1]), 1, "VALID", layout)
        sizes = tf.shape(x) * arrange([1, 2, 1, 1])
        return tf.nn.conv2d_transpose(x, kernel, sizes, arrange([1, 2, 1, 1]), "SAME", layout)

    def first(x):
        y = layers(tf.transpose(x, [0, 3, 1, 2]), "NCHW", lambda v: [v[0], v[3], v[1], v[2]])
        return tf.transpose(y, [0, 2, 3, 1])

    with tf.Graph().as_default() as built:
        x = tf.compat.v1.placeholder("float32", [2, 7, 6, 4], "x")
        tf.identity(layers(x, "NHWC", list), "last")
        tf.identity(tf.function(first)(x) if in_function else first(x), "first")
    graph = built.as_graph_def()
    put_channels_last(graph.node, is_function=False)
    for function in graph.library.function:
        put_channels_last(function.node_def, is_function=True)
    assert b"NCHW" not in {
        n.attr["data_format"].s for n in graphs.all_nodes(graph).values() if "data_format" in n.attr
    }
    results = graphs.run(graph, graphs.random_feeds(graph), ["first:0", "last:0"])
    np.testing.assert_allclose(results["first:0"], results["last:0"], atol=1e-4)
