"""ConvBatchNorm in both dialects, against the runtimes."""

from collections import Counter

import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import helper, numpy_helper
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import fusedsl
from tests.support import graphs, onnx_models
from tests.support.data import shipped


def positive(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(dtype)


def conv_model(kernel, bias=False, opset=17, ir=8, dtype="float32", outputs=("y",), **attributes):
    names = ["scale", "offset", "mean", "variance"]
    arrays = {
        name: positive(kernel[0], dtype=dtype, seed=i) for i, name in enumerate([*names, "b"])
    }
    arrays["w"] = positive(*kernel, dtype=dtype) - 1
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"] if bias else ["x", "w"], ["c"], **attributes),
        helper.make_node("BatchNormalization", ["c", *names], outputs, epsilon=0.1),
    ]
    kind, channels = (
        helper.np_dtype_to_tensor_dtype(np.dtype(dtype)),
        kernel[1] * attributes.get("group", 1),
    )
    inputs = [helper.make_tensor_value_info("x", kind, [2, channels, *[7] * (len(kernel) - 2)])]
    weights = [numpy_helper.from_array(arrays[name], name) for name in nodes[0].input[1:] + names]
    inputs += [helper.make_tensor_value_info(w.name, kind, w.dims) for w in weights if ir < 4]
    result = helper.make_tensor_value_info("y", kind, [None] * len(kernel))
    graph = helper.make_graph(nodes, "g", inputs, [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir)


@pytest.mark.parametrize(
    ("kernel", "settings"),
    [
        ((4, 3, 3, 3), {}),
        (
            (4, 3, 3, 2),
            {"bias": True, "strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]},
        ),
        ((6, 2, 3, 3), {"group": 3, "auto_pad": "SAME_UPPER", "kernel_shape": [3, 3]}),
        ((4, 1, 3), {"group": 4, "bias": True, "opset": 7, "ir": 3}),
        ((2, 3, 2, 2, 2), {"opset": 23, "ir": 11}),
        ((64, 32, 3, 3), {"dtype": "float16"}),
    ],
)
def test_one_onnx_conv_is_left_with_the_same_attributes(kernel, settings):
    original = conv_model(kernel, **settings)
    fused = onnx_models.fused(original).model
    (conv,) = fused.graph.node
    assert (conv.op_type, conv.attribute) == ("Conv", original.graph.node[0].attribute)
    assert fused.ByteSize() <= original.ByteSize()


def test_onnx_weights_that_can_be_fed_are_left_alone():
    original = conv_model((4, 3, 3, 3))
    original.graph.input.append(helper.make_tensor_value_info("mean", onnx.TensorProto.FLOAT, [4]))
    result = fusedsl.apply(shipped(), original)
    assert (result.model, "mean can be fed" in result.skipped[0].reason) == (original, True)


def test_an_old_batch_norm_that_trains_is_left_alone():
    original = conv_model((4, 3, 3, 3), opset=9, outputs=["y", "m", "v", "saved_m", "saved_v"])
    assert fusedsl.apply(shipped(), original).model == original


def test_a_large_weight_is_folded_when_verifying_too():
    original = conv_model((128, 64, 3, 3))
    for model in (original, keras_graph(tf.keras.layers.Conv2D(128, 3), (None, 4, 4, 64))):
        checks = fusedsl.apply(shipped(), model, verify=True).checks
        assert any(check.rule == "ConvBatchNorm" and check.error is not None for check in checks)


def keras_graph(layer, shape):
    model = tf.keras.Sequential(
        [tf.keras.Input(shape[1:]), layer, tf.keras.layers.BatchNormalization()]
    )
    model.set_weights([positive(*w.shape, seed=i) / 2 for i, w in enumerate(model.get_weights())])
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec(shape))
    return convert_variables_to_constants_v2(traced).graph.as_graph_def()


@pytest.mark.parametrize(
    ("layer", "rank", "op"),
    [
        (lambda: tf.keras.layers.Conv2D(40, 3, 2, "same"), 4, "Conv2D"),
        (lambda: tf.keras.layers.Conv2D(6, 2, use_bias=False), 4, "Conv2D"),
        (
            lambda: tf.keras.layers.DepthwiseConv2D(3, depth_multiplier=2),
            4,
            "DepthwiseConv2dNative",
        ),
        (lambda: tf.keras.layers.Conv3D(3, 2), 5, "Conv3D"),
    ],
)
def test_one_keras_conv_and_a_bias_are_left(layer, rank, op):
    graph = keras_graph(layer(), (None, *[5] * (rank - 2), 8))
    result = fusedsl.apply(shipped(), graph)
    left = Counter(node.op for node in result.model.node)
    assert left - Counter(["NoOp", "Identity", "Placeholder"]) == {op: 1, "BiasAdd": 1, "Const": 2}
    feeds = graphs.random_feeds(graph)
    graphs.assert_close(*(graphs.run(g, feeds, ["Identity:0"]) for g in (result.model, graph)))


@pytest.mark.parametrize(
    "tail",
    [
        "Identity(FusedBatchNormV3(c, k, k, k, k, is_training=True)[0])",
        "AddV2(Mul(c, Reshape(k, [3, 1])), Reshape(k, [3, 1]))",
        "AddV2(Mul(c, k), PlaceholderWithDefault(k, shape=[3]))",
        "AddV2(Mul(BiasAdd(c, k, data_format='NCHW'), k), k)",
    ],
)
def test_what_is_no_fixed_scale_for_each_channel_is_left(tail):
    graph = graphs.build(
        "x = Placeholder(dtype='float32', shape=[1, 3, 3, 3])\nk = Const([1.0, 2.0, 3.0])\n"
        f"c = Conv2D(x, Const(0.5, shape=[1, 1, 3, 3]), strides=[1, 1, 1, 1], padding='SAME')\ny = {tail}"
    )
    assert fusedsl.apply(shipped(), graph).model == graph
