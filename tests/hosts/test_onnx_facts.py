"""What an ONNX file says of its values, or seems to, must not lead to a wrong fusion."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import fusedsl
from tests.support.data import shipped
from tests.support.graphs import assert_close
from tests.support.onnx_models import NORM, fused, model, run
from tests.support.rules import rule_text

MIDDLE_AXIS_NORM = NORM.replace("[-1]", "[1]")
CUBE = "(float[2, 8, 8] i, float[8] g) => (float[2, 8, 8] y)"


def assert_same_results(original, rules, feeds=None, **options):
    result = fusedsl.apply(rules, original, **options)
    assert_close(run(result.model, feeds), run(original, feeds))
    return result


def test_a_stale_value_info_does_not_pick_the_axis():
    original = model("x = Relu(i)" + MIDDLE_AXIS_NORM, CUBE, 17)
    original.graph.value_info.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 8]))
    assert assert_same_results(original, shipped()).fusions == []


def test_a_subgraphs_value_does_not_borrow_the_shape_of_an_outer_namesake():
    original = model(
        f"""out = If<
                then_branch = a() => (float[2, 8, 8] y) {{
                    x = com.microsoft.QuickGelu(i) {MIDDLE_AXIS_NORM}
                }},
                else_branch = b() => (float[2, 8, 8] z) {{ z = Neg(i) }}>(flag)
            x = Neg(flat)""",
        "(float[2, 8, 8] i, float[8] g, bool flag, float[2, 8] flat) => (float[2, 8, 8] out, float[2, 8] x)",
        17,
    )
    original.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert assert_same_results(original, shipped()).fusions == []


@pytest.mark.parametrize(("rest", "count"), [("b", 1), ("b, c, e", 0)])
def test_splits_are_one_value_only_with_as_many_parts(rest, count):
    body = f"x, other = Split<axis = 1>(i) a, {rest} = Split<axis = 1>(i)"
    body += NORM.replace("m = ReduceMean<axes = [-1]>(x)", "m = ReduceMean<axes = [-1]>(a)")
    original = model(body, "(float[2, 16] i, float[8] g) => (float[2, 8] y)", 17)
    assert len(assert_same_results(original, shipped()).fusions) == count


@pytest.mark.parametrize("length", [1, 8])
@pytest.mark.parametrize("gamma", ["float[8]", "float[k]"])
def test_a_scale_may_stretch_an_open_axis(gamma, length):
    original = model(NORM, f"(float[3, n] x, {gamma} g) => (float[3, ?] y)", 17)
    feeds = {"x": np.arange(3 * length, dtype="f").reshape(3, -1), "g": np.arange(8, dtype="f")}
    assert len(assert_same_results(original, shipped(), feeds).fusions) == 1


@pytest.mark.parametrize(
    "source",
    [
        "MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(i)",
        "Resize(i, , k)",
    ],
)
def test_a_size_that_runtimes_round_otherwise_is_not_frozen(source):
    original = model(
        f"""k = Constant<value = float[4] {{1, 1, 0.7, 0.9}}>()
            x = {source} r = Relu(x) y = Relu(r) s = Shape(r)""",
        "(float[1, 1, 5, 10] i) => (float[?, ?, ?, ?] y, int64[4] s)",
        17,
    )
    result = assert_same_results(
        original, fusedsl.parse_rules(rule_text("Relu(Relu(x))", "Relu(x)"))
    )
    assert len(result.fusions) + len(result.skipped) == 1


def test_a_runnable_call_is_not_taken_for_the_runtimes_own_kernel():
    rules = fusedsl.parse_rules("""
        dialect onnx
        op SkipLayerNormalization(x, skip, gamma) -> y, mean, scale, total { domain "com.microsoft" }
        rule Skip {
            input x, skip, gamma
            output y, total
            match {
                total = x + skip
                y = LayerNormalization(total, gamma)
            }
            replace { y, _, _, total = SkipLayerNormalization(x, skip, gamma) }
        }""")
    original = model(
        "t = Add(x, s) y = LayerNormalization(t, g)",
        "(float[1, 2, 8] x, float[1, 2, 8] s, float[8] g) => (float[1, 2, 8] y, float[1, 2, 8] t)",
    )
    assert len(fused(original, rules, runnable=True).fusions) == 1
