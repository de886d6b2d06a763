"""Where a fused node meets TensorFlow's functions."""

import numpy as np
import pytest
import tensorflow as tf

import fusedsl
from tests.support import graphs
from tests.support.data import shipped

X = "x = Placeholder(dtype='float32', shape=[3])\n"


def test_a_bare_op_never_calls_the_models_function_of_its_name():
    graph = graphs.build(X + "y = Mul(x, Sigmoid(x))")
    namesake = tf.function(tf.negative).get_concrete_function(tf.TensorSpec([3])).function_def
    graph.library.function.append(namesake)
    graph.library.function[0].signature.name = "Swish"
    with pytest.raises(fusedsl.FuseError, match=r"Swish.*--runnable"):
        fusedsl.apply(shipped(), graph)
    feeds, result = graphs.random_feeds(graph), fusedsl.apply(shipped(), graph, runnable=True)
    graphs.assert_close(graphs.run(result.model, feeds, ["y:0"]), graphs.run(graph, feeds, ["y:0"]))


def test_a_control_edge_still_waits_for_what_the_call_reads():
    graph = graphs.build(
        X + "checked = CheckNumerics(x, message='bad')\n"
        "y = Mul(checked, Sigmoid(checked))\nz = Const(1.0, after=[y])"
    )
    result = fusedsl.apply(shipped(), graph, runnable=True)
    assert len(result.fusions) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad"):
        graphs.run(result.model, {"x:0": [np.nan] * 3}, ["z:0"], optimise=True)


def test_a_call_that_takes_a_variables_handle_can_be_loaded(cli, tmp_path):
    module = tf.Module()
    module.w = tf.Variable([1.0, -2.0])
    module.f = tf.function(lambda x: tf.nn.relu(x * module.w), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path / "m"))
    (tmp_path / "r.fuse").write_text(
        "op Gain(x, w) -> y\nrule Gain {\ninput x, w\noutput y\n"
        "match { y = Relu(x * ReadVariableOp(w, dtype = _)) }\nreplace { y = Gain(x, w) }\n}"
    )
    assert (
        cli("apply", tmp_path / "r.fuse", tmp_path / "m", "--runnable", "--require", "Gain")[0] == 0
    )
    assert tf.saved_model.load(str(tmp_path / "m.fused")).f([3.0, 4.0]).numpy().tolist() == [3, 0]
