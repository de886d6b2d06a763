"""Places where reading a graph by its values could tempt the engine into a wrong model."""

import numpy as np
import onnx
import onnxruntime
import pytest

import fusedsl
from tests.support import graphs
from tests.support.data import shipped
from tests.support.traced_rules import data, fused
from tests.support.tracing import OnnxTracer

NORM = """
    axes = Constant<value = int64[1] {-1}>()
    mean = ReduceMean(x, axes)
    centred = Sub(x, mean)
    squared = Mul(centred, centred)
    variance = ReduceMean(squared, axes)
    epsilon = Constant<value = %s {1e-5}>()
    padded = Add(variance, epsilon)
    spread = Sqrt(padded)
    normal = Div(centred, spread)
"""


def model(signature, text):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g {signature} {{{text}}}'
    )


def run(proto, **feeds):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("factor", ["1.0 / S", "S * 0.5", "2 if S == 5 else 3"])
def test_a_formula_on_a_run_time_size_is_not_taken_for_the_size(t, factor):
    y = t.unary("Neg", data(t, (2, 5), "b", "s"))
    result = fused(t, y, "x: [B, S]", "y = -x", f"y = x * ({factor})")
    assert [skip.code for skip in result.skipped] == ["unknown-fact"]


def test_a_sum_that_is_respelt_as_a_list_fires_once():
    rules = fusedsl.parse_rules(
        "rule R { input a, b, c\noutput y\nmatch { y = a + b + c }\nreplace { y = AddN(a, b, c) } }"
    )
    graph = graphs.build(
        "x = Placeholder(dtype='float32', shape=[2])\ny = AddV2(AddV2(x, Abs(x)), Exp(x))"
    )
    assert len(fusedsl.apply(rules, graph).fusions) == 1


def test_a_divisor_without_a_reciprocal_is_no_factor():
    tracer = OnnxTracer()
    y = tracer.binary("Div", tracer.input(np.full(4, 1e-3, "float16"), [4]), 1e-5)
    result = fused(tracer, y, "x", "y = x * k", "y = Abs(x * k)", rest="const k: float")
    assert result.fusions == []


def test_a_slice_to_the_end_has_no_negative_stop(t):
    y = t.slice(data(t, (2, 5)), 1, 1, 5)
    assert fused(t, y, "x", "y = x[:, A:-K]", "y = (x + 0.0)[:, A:-K]").fusions == []


def test_a_stale_note_is_not_built_into_the_model():
    original = model("(float[B, T] x) => (float[1, 8] normal)", NORM % "float")
    result = fusedsl.apply(shipped(), original)
    x = np.random.default_rng(0).normal(size=(2, 12)).astype("float32")
    assert len(result.fusions) == 1
    np.testing.assert_allclose(run(result.model, x=x), run(original, x=x), atol=1e-5)


def test_a_norm_that_is_widened_to_float64_is_left():
    text = f"x = Cast<to = 11>(narrow) {NORM % 'double'} y = Cast<to = 1>(normal)"
    assert fusedsl.find(shipped(), model("(float[2, 8] narrow) => (float[2, 8] y)", text)) == []


def test_folding_rounds_each_step_as_the_model_does(t):
    weight = t.unary("Floor", t.binary("Mul", t.constant(np.float32([0.7, 0.9])), 10.0))
    y = t.binary("Sub", data(t, (2,)), weight)
    assert len(fused(t, y, "x", "y = Sub(x, w)", "y = x + -w", rest="weight w").fusions) == 1


def test_a_folded_convolution_waits_through_its_weights():
    graph = graphs.build(
        "x = Placeholder(dtype='float32', shape=[1, 3, 3, 3])\nk = Const([1.0, 2.0, 3.0])\n"
        "check = Assert(Greater(Size(x), 0), [x])\n"
        "c = Conv2D(x, Const(0.5, shape=[1, 1, 3, 3]), strides=[1, 1, 1, 1], padding='SAME')\n"
        "y = AddV2(Mul(c, k), k)"
    )
    next(node for node in graph.node if node.name == "y").input.append("^check")
    result = fusedsl.apply(shipped(), graph, verify=True)
    assert {node.op for node in result.model.node if "^check" in node.input} == {"Const"}
