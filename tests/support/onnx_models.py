"""Building ONNX models from text, and running them in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import fusedsl
from tests.support.data import shipped
from tests.support.graphs import assert_close

GELU = """
    half = Constant<value = float {0.5}>()
    one = Constant<value_float = 1.0>()
    root = Constant<value = float {1.4142135}>()
    s = Div(x, root)
    t = Erf(s)
    u = Add(t, one)
    v = Mul(x, u)
    y = Mul(v, half)
"""
NORM = """
    two = Constant<value = float {2}>()
    eps = Constant<value = float {0.001}>()
    m = ReduceMean<axes = [-1]>(x)
    d = Sub(x, m)
    p = Pow(d, two)
    v = ReduceMean<axes = [-1]>(p)
    w = Add(v, eps)
    s = Sqrt(w)
    n = Div(d, s)
    y = Mul(n, g)
"""


def model(body, ports="(float[2, 8] x) => (float[2, 8] y)", opset=20, ir=9, rest=""):
    header = f'<ir_version: {ir}, opset_import: ["": {opset}{""", "local": 1""" * bool(rest)}]>'
    return onnx.parser.parse_model(f"{header} graph {ports} {{ {body} }} {rest}")


def run(source, feeds=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    session, random = onnxruntime.InferenceSession(source, options), np.random.default_rng(0)
    kinds = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(bool)": "bool"}
    feeds = feeds or {
        i.name: random.normal(size=i.shape).astype(kinds[i.type]) for i in session.get_inputs()
    }
    return dict(zip([o.name for o in session.get_outputs()], session.run(None, feeds), strict=True))


def fused(original, rules=None, **options):
    """The result, once it is known to be valid and to compute the same."""
    before = original.SerializeToString()
    result = fusedsl.apply(rules or shipped(), original, **options)
    assert original.SerializeToString() == before
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(run(result.model), run(original))
    return result


def ops(graph):
    return [node.op_type for node in graph.node]
