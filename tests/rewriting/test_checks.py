"""`drop Assert`, on checks as TensorFlow's own functions wrap them."""

import numpy as np
import pytest
import tensorflow as tf

import fusedsl
from tests.support import graphs

RULES = fusedsl.parse_rules("""
    rule Twice {
        input a
        output y
        drop Assert
        match { y = Neg(Neg(a)) }
        replace { y = Identity(a) }
    }""")
FEEDS = {"x:0": np.float32([-5, 1])}


def checked(x, has_print):
    inner = -x
    if has_print:
        is_small = tf.reduce_all(inner < 3.0)
        check = tf.cond(
            is_small, tf.no_op, lambda: tf.group(tf.print(inner), tf.Assert(False, [0]))
        )
    else:
        check = tf.debugging.assert_less(inner, 3.0)
    with tf.control_dependencies([check]):
        return tf.negative(inner, "y")


def exported(form, has_print=False):
    if form == "Switch":
        tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            checked(tf.compat.v1.placeholder("float32", [None], "x"), has_print)
    finally:
        tf.compat.v1.enable_control_flow_v2()
    return tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"])


@pytest.mark.parametrize("form", ["Switch", "If"])
def test_the_branch_around_a_check_goes_with_it(form):
    graph = exported(form)
    assert form in {node.op for node in graph.node}
    with pytest.raises(tf.errors.InvalidArgumentError):
        graphs.run(graph, FEEDS, ["y:0"])
    result = fusedsl.apply(RULES, graph, outputs=["y"])
    assert graphs.listing(result.model) == ["x = Placeholder()", "y = Identity(x)"]
    assert len(result.model.library.function) == 0
    (fusion,) = result.fusions
    assert len(fusion.dropped) == 1
    assert set(fusion.dropped) <= set(fusion.replaced)


@pytest.mark.parametrize("form", ["Switch", "If"])
def test_a_branch_that_also_prints_is_no_check(form):
    result = fusedsl.apply(RULES, exported(form, has_print=True), outputs=["y"])
    assert [skip.code for skip in result.skipped] == ["read-outside"]
    assert result.fusions == []


def test_a_call_that_checks_and_gives_an_output_stays():
    @tf.function(autograph=False)
    def head(inner):
        tf.debugging.assert_less(inner, 3.0)
        return 2 * inner

    with tf.Graph().as_default() as graph:
        inner = -tf.compat.v1.placeholder("float32", [None], "x")
        tf.negative(inner, "y")
        head(inner)
    result = fusedsl.apply(RULES, graph.as_graph_def())
    assert (result.fusions, [skip.code for skip in result.skipped]) == ([], ["read-outside"])
