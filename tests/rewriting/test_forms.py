"""Shapes, `rearrange`, slices, run-time sizes and weights, in both dialects and against real runs."""

import numpy as np
import pytest

import fusedsl
from tests.support import graphs
from tests.support.traced_rules import data, fused, ops, rule

SPLIT = "rearrange(x, [B, S, H * D], [B, H, S, D])"


def heads(t, x, order=(0, 2, 1, 3), parts=(2, 3)):
    sizes = t.vector([t.length(x, 0), t.length(x, 1), *parts])
    return t.transpose(t.reshape(x, sizes), order)


def test_a_rearrangement_is_matched_by_its_effect_and_built_with_the_fewest_ops(t):
    x = data(t, (2, 5, 6), "b", "s")
    roundabout = t.transpose(heads(t, x, (2, 0, 3, 1)), (1, 0, 3, 2))
    y = t.unary("Neg", t.squeeze(t.unsqueeze(roundabout, 1), 1))
    result = fused(t, y, "x", f"y = -{SPLIT}", f"y = {SPLIT.replace('x', '-x')}")
    assert len(result.fusions) == 1
    assert [op for op in ops(result) if op in ("Reshape", "Transpose")] == ["Reshape", "Transpose"]


@pytest.mark.parametrize(
    ("order", "parts", "found"),
    [((0, 1, 2, 3), (2, 3), "[B, S, H, D]"), ((0, 3, 1, 2), (2, 3), "[B, D, S, H]")],
)
def test_explain_gives_another_layout_in_the_rules_names(t, cli, tmp_path, order, parts, found):
    y = t.unary("Neg", heads(t, data(t, (4, 5, 6)), order, parts))
    (tmp_path / "r.fuse").write_text(rule(t, "x", f"y = -{SPLIT}", "y = x"))
    (tmp_path / "model").write_bytes(t.model([y]).SerializeToString())
    _, out, _ = cli("explain", tmp_path / "r.fuse", tmp_path / "model", "--rule", "R")
    assert "fused nothing" in out
    assert f"wants [B, H, S, D], found {found}" in out


def test_a_repeat_is_a_new_size(t):
    x = data(t, (2, 3, 4), "b")
    b = t.length(x, 0)
    grouped = t.expand(t.unsqueeze(x, 2), t.vector([b, 3, 2, 4]))
    y = t.unary("Neg", t.reshape(grouped, t.vector([b, 6, 4])))
    each, whole = "rearrange(x, [B, K, D], [B, K * G, D])", "rearrange(x, [B, K, D], [B, G * K, D])"
    assert fused(
        t, y, "x", f"y = -{each}", f"y = {each.replace('x', '-x')}", "where G == 2"
    ).fusions
    assert not fused(t, y, "x", f"y = -{whole}", "y = x", "where G == 2").fusions


def test_rearrangements_that_cancel_vanish(t):
    y = t.unary("Neg", heads(t, data(t, (2, 5, 6), "b", "s")))
    merged = "rearrange(x, [B, H, S, D], [B, S, H * D])"
    back = f"rearrange(Abs(-{merged}) * Sign(-{merged}), [B, S, H * D], [B, H, S, D])"
    result = fused(t, y, "x: [B, H, S, D]", "y = -x", f"y = {back}")
    assert ops(result).count("Transpose") == 1


@pytest.mark.parametrize("spelling", ["slices", "split"])
def test_a_slice_is_matched_by_its_effect(t, spelling):
    x = data(t, (3, 2, 8), "b")
    by_slices = [t.slice(x, 2, 0, -4), t.slice(x, -1, 4, 2**31 - 1)]
    low, high = t.halves(x, 2) if spelling == "split" else by_slices
    y = t.binary("Sub", high, low)
    parts = "x: [..., 2 * H]", "y = x[..., H:] - x[..., :H]", "y = -x[:, :, :H] + x[..., -H:]"
    assert len(fused(t, y, *parts).fusions) == 1
    assert not fused(t, y, "x: [..., 2 * H]", "y = x[..., :H] - x[..., H:]", "y = x").fusions


def test_an_index_drops_its_axis_and_a_slice_of_one_does_not(t):
    x = data(t, (3, 2, 8), "b")
    y = t.unary("Neg", t.take(x, 1, 1))
    assert fused(t, y, "x", "y = -x[:, -1]", "y = (-x)[..., 1, :]").fusions
    assert not fused(t, y, "x", "y = -x[:, 1:2]", "y = x").fusions


def test_a_slice_of_one_is_not_an_index_with_a_new_axis_elsewhere():
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [3, 4])
        tf.negative(x[None, :, 0], name="moved")
        tf.negative(x[:, 0, None], name="in_place")
    text = "rule R { input x\noutput y\nmatch { y = -x[:, 0:1] }\nreplace { y = (-x)[:, 0:1] } }"
    result = fusedsl.apply(fusedsl.parse_rules(text), graph.as_graph_def())
    assert [fusion.node for fusion in result.fusions] == ["in_place/Neg"]


def test_minus_one_beside_named_sizes_is_what_is_left_over(t):
    x = data(t, (3, 5, 4), "b", "s")
    y = t.unary("Neg", t.reshape(x, t.vector([t.length(x, 0), -1])))
    parts = "x: [B, _, _]", "y = -Reshape(x, [B, -1])", "y = Reshape(-x, [B, -1])"
    assert len(fused(t, y, *parts).fusions) == 1


def test_sizes_are_bound_compared_and_built_at_run_time(t):
    x = data(t, (3, 5, 4), "b", "s")
    rows = t.binary("Mul", t.length(x, 1), t.length(x, 0))
    y = t.binary("Add", t.reshape(x, t.vector([rows, 4])), t.cast(t.length(x, 1), "float32"))
    replace = "y = Reshape(x + S, [S * B, C]) * full([B * S, 1], 1.0)"
    assert fused(t, y, "x: float[B, S, C]", "y = Reshape(x, [B * S, C]) + S", replace).fusions
    result = fused(t, y, "x: float[B, S, C]", "y = Reshape(x, [B * S, C]) + B", "y = x")
    assert not result.fusions


@pytest.mark.parametrize(
    ("inputs", "code", "reason"),
    [
        ("x: [A, B], w: [A, B]", "guard", "wants [A, B], found [B, A], which is [1, 3]"),
        ("x: [A, B, C], w", "guard", "wants [A, B, C], found [3, 1]"),
        ("x: int, w", "guard", "wants int, found float32"),
    ],
)
def test_a_declaration_that_does_not_hold_is_told(t, inputs, code, reason):
    y = t.binary("Sub", data(t, (3, 1)), data(t, (1, 3)))
    (skip,) = fused(t, y, inputs, "y = x - w", "y = x").skipped
    assert (skip.code, reason in skip.reason) == (code, True), skip.reason


def test_one_name_is_one_size_only_if_that_is_proved(t):
    y = t.binary("Sub", data(t, (1,), "m"), data(t, (3,), "n"))
    (skip,) = fused(t, y, "x: [N], w: [N]", "y = x - w", "y = x").skipped
    assert skip.code == "unknown-fact"


def test_a_label_can_have_a_shape(t):
    y = t.unary("Neg", t.binary("Sub", data(t, (3, 1)), data(t, (1, 4))))
    match = "both: [_, N] = x - w\ny = -both"
    assert fused(t, y, "x, w", match, "y = w - x", "where N == 4").fusions
    assert not fused(t, y, "x, w", match, "y = w - x", "where N == 3").fusions


@pytest.mark.parametrize(("dtype", "count"), [("float32", 1), ("int32", 0)])
def test_a_quotient_is_a_product_only_for_floats(t, dtype, count):
    x = t.cast(t.binary("Mul", t.unary("Abs", data(t, (9,))), 9.0), dtype)
    y = t.unary("Neg", t.binary("Div", x, 4))
    assert len(fused(t, y, "x", "y = -(x * 0.25)", "y = x * -0.25").fusions) == count


def test_a_rule_that_changes_a_spelling_fires_once_and_stops(t):
    y = t.binary("Div", data(t, (3,)), 4.0)
    result = fused(t, y, "x", "y = x / 4.0", "y = x * 0.25")
    assert (len(result.fusions), ops(result)) == (1, ["Mul"])
    again = fusedsl.apply(
        fusedsl.parse_rules(rule(t, "x", "y = x / 4.0", "y = x * 0.25")), result.model
    )
    assert (again.fusions, again.skipped) == ([], [])


def test_a_rule_that_is_spelt_as_the_graph_is_wins(t):
    y = t.binary("Div", data(t, (3,)), 4.0)
    product = rule(t, "x", "y = x * 0.25", "y = Abs(x) * Sign(x) / 4.0").replace("rule R", "rule A")
    quotient = rule(t, "x", "y = x / 4.0", "y = x - x * 0.75").partition("\n")[2]
    found = fusedsl.find(fusedsl.parse_rules(f"{product}\n{quotient}"), t.model([y]))
    assert [fusion.rule for fusion in found] == ["R"]


def test_a_sum_that_is_mixed_with_further_terms_keeps_them(t):
    a, b, c = (data(t, (2, 3)) for _ in range(3))
    y = t.binary("Add", t.binary("Add", t.unary("Abs", a), c), t.unary("Neg", b))
    result = fused(t, y, "a, b", "y = Abs(a) + Neg(b)", "y = -(b - Relu(a) - Relu(-a))")
    assert (len(result.fusions), "Abs" in ops(result)) == (1, False)


def weighted(t, dtype="float32"):
    random = np.random.default_rng(0)
    v, w = (t.constant(random.uniform(1, 2, (40, 50)).astype(dtype)) for _ in range(2))
    x = t.cast(data(t, (50, 40)), dtype)
    return t.binary("Sub", t.binary("Sub", x, t.transpose(v, (1, 0))), t.transpose(w, (1, 0)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_what_follows_from_weights_is_folded_and_the_old_ones_go(t, dtype):
    y = weighted(t, dtype)
    result = fused(t, y, "x", "y = (x - v) - w", "y = x - Sqrt((v + w) * (w + v))", "weight v, w")
    assert ops(result) == ["Cast", "Sub"]
    assert result.model.ByteSize() < 0.6 * t.model([y]).ByteSize()


def test_fold_computes_what_it_can_and_builds_the_rest(t):
    parts = "x, v, w", "y = (x - v) - w", "y = x - fold(v + w)"
    assert ops(fused(t, weighted(t), *parts)) == ["Cast", "Sub"]
    t = type(t)()
    y = t.binary("Sub", t.binary("Sub", data(t, (3,)), data(t, (3,))), data(t, (3,)))
    assert len(ops(fused(t, y, *parts))) == 2


def test_folding_does_not_make_the_file_much_larger(t):
    generated = t.expand(t.constant(np.array(2, "float32")), t.vector([300, 300]))
    y = t.binary("Sub", data(t, (300,)), generated)
    (skip,) = fused(t, y, "x", "y = x - w", "y = x + Sqrt(w * w) * -1.0", "weight w").skipped
    assert (skip.code, "360,000 bytes" in skip.reason) == ("growth", True)


def test_a_fold_that_overflows_is_refused(t):
    y = t.binary("Sub", t.cast(data(t, (1,)), "float16"), t.constant(np.array([300], "float16")))
    (skip,) = fused(t, y, "x", "y = x - w", "y = Sqrt(x * x) - w * w", "weight w").skipped
    assert "an infinity" in skip.reason


@pytest.mark.parametrize(
    ("in_onnx", "in_tensorflow"),
    [
        ("MatMul(w, Transpose(w))", "MatMul(w, w, transpose_b = true)"),
        ("ReduceMax(w, [1], keepdims = 0)", "Max(w, 1)"),
        ("Gather(w, [2, 0, 0], axis = 1)", "GatherV2(w, [2, 0, 0], 1)"),
        ("Tile(Tanh(w)[1:2, :1], [3, 3])", "Tile(Tanh(w)[1:2, :1], [3, 3])"),
        ("Concat(w[:, 1:], Exp(w[:, :1]), axis = -1)", "Pack(w[1], w[2], Exp(w[0]), axis = 1)"),
        (
            "Cast(Cast(w * 9.0, to = int32) / -2, to = float32)",
            "Cast(Cast(w, DstT = bfloat16), DstT = float32)",
        ),
    ],
)
def test_folding_computes_what_the_runtime_does(t, in_onnx, in_tensorflow):
    w = t.constant(np.random.default_rng(0).normal(size=(3, 3)).astype("float32"))
    y = t.binary("Max", data(t, (3, 3)), w)
    match = "y = Max(x, w)" if t.dialect == "onnx" else "y = Maximum(x, w)"
    replace = f"y = x - {in_onnx if t.dialect == 'onnx' else in_tensorflow}"
    texts = rule(t, "x", match, replace, "weight w"), rule(t, "x, w", match, replace)
    folded, built = (fusedsl.apply(fusedsl.parse_rules(text), t.model([y])) for text in texts)
    assert (ops(folded), len(ops(built)) > 1) == (["Sub"], True)
    graphs.assert_close(t.run(folded.model, [y]), t.run(built.model, [y]))


def test_a_label_of_another_rank_is_told_only_by_explain(t, cli, tmp_path):
    y = t.unary("Neg", data(t, (3, 2)))
    assert fused(t, y, "x", "y: [N] = -x", "y = x").skipped == []
    (tmp_path / "r.fuse").write_text(rule(t, "x", "y: [N] = -x", "y = x"))
    (tmp_path / "model").write_bytes(t.model([y]).SerializeToString())
    assert "wants [N], found [3, 2]" in cli("explain", tmp_path / "r.fuse", tmp_path / "model")[1]
