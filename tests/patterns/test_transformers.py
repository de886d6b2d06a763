"""Attention, rotary embeddings, swish and group norms, against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest

import fusedsl
from tests.support.data import MODELS, PATTERNS, shipped
from tests.support.graphs import assert_close
from tests.support.onnx_models import fused, model, run

LOWEST = float(np.finfo("float32").min)


def ops(result):
    return Counter(node.op_type for node in result.model.graph.node)


@pytest.mark.parametrize("simplify", [False, True])
@pytest.mark.parametrize(
    ("name", "blocks", "rotations", "transposes"),
    [
        ("llama_past_script_eager", 2, 4, 0),
        ("llama_half_dynamo_sdpa", 2, 4, 0),
        ("t5_encoder_script_eager", 2, 0, 1),
        ("whisper_decoder_dynamo_eager", 4, 0, 0),
        ("gpt2_past_script_sdpa", 2, 0, 0),
        ("phi_script_sdpa", 2, 4, 0),
        ("gemma2_dynamo_eager", 2, 4, 0),
        ("bloom_dynamo_eager", 2, 0, 0),
    ],
)
def test_real_exports(name, blocks, rotations, transposes, simplify):
    original = onnx.load(MODELS / "transformers" / f"{name}.onnx")
    result = fusedsl.apply(shipped(), original, opset=23, simplify=simplify)
    counts = [ops(result)[op] for op in ("Attention", "RotaryEmbedding", "Transpose", "Softmax")]
    assert counts == [blocks, rotations, transposes, 0]
    onnx.checker.check_model(result.model, full_check=True)
    archive = np.load(MODELS / "transformers" / f"{name}.io.npz")
    for prefix in ("in0/", "in1/"):
        feeds = {key[4:]: archive[key] for key in archive if key.startswith(prefix)}
        assert_close(run(result.model, feeds), run(original, feeds))


def test_layers_share_their_tables_and_mask():
    original = onnx.load(MODELS / "transformers" / "llama_past_script_eager.onnx")
    nodes = fusedsl.apply(shipped(), original, opset=23).model.graph.node
    assert len({node.input[3] for node in nodes if node.op_type == "Attention"}) == 1
    assert len({tuple(n.input[1:]) for n in nodes if n.op_type == "RotaryEmbedding"}) == 1


ATTENTION = {
    "split": """
        heads = Constant<value = int64[4] {0, 0, 3, 3}>()
        q4 = Reshape(q, heads)   qh = Transpose<perm = [0, 2, 1, 3]>(q4)
        k4 = Reshape(k, heads)   kh = Transpose<perm = [0, 2, 3, 1]>(k4)
        v4 = Reshape(v, heads)   vh = Transpose<perm = [0, 2, 1, 3]>(v4)""",
    "scores": "root = Constant<value_float = 1.5>()  raw = MatMul(qh, kh)  s = Div(raw, root)",
    "mask": "logits = Add(s, mask)",
    "softmax": "p = Softmax(logits)",
    "mix": "context = MatMul(p, vh)",
    "merge": "moved = Transpose<perm = [0, 2, 1, 3]>(context)",
    "flatten": "flat = Constant<value = int64[3] {0, 0, 9}>()  y = Reshape(moved, flat)",
}


def attention(mask_shape="[2, 1, 3, 3]", outputs="", **changes):
    inputs = f"float[2, 3, 9] q, float[2, 3, 9] k, float[2, 3, 9] v, float{mask_shape} mask"
    ports = f"({inputs}) => (float[N, 3, 9] y{outputs})"
    return model("\n".join((ATTENTION | changes).values()), ports, opset=23, ir=11)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"mask": "logits = Identity(s)"},
        {"mask": "half = Add(s, mask)  logits = Add(half, mask)"},
        {"softmax": "kept = Softmax(logits)  p = Dropout(kept)"},
        {
            "mask": f"low = Constant<value_float = {LOWEST}>()  hide = Less(mask, root)"
            "  logits = Where(hide, low, s)"
        },
    ],
)
def test_spellings_of_attention(changes):
    counts = ops(fused(attention(**changes)))
    assert (counts["Attention"], counts["Transpose"], counts["Softmax"]) == (1, 0, 0)


@pytest.mark.parametrize("shape", ["[3]", "[3, 1]", "[2, 1, 1, 3]", "[3, 3, 3]"])
def test_masks_broadcast(shape):
    assert ops(fused(attention(mask_shape=shape)))["Attention"] == 1


@pytest.mark.parametrize(
    ("lowest", "softmax"),
    [
        (LOWEST, ATTENTION["softmax"]),
        (-1e4, ATTENTION["softmax"]),
        (
            -np.inf,
            "w = Softmax(logits)  lost = IsNaN(w)  zero = Constant<value_float = 0.0>()"
            "  p = Where(lost, zero, w)",
        ),
    ],
)
def test_fully_masked_rows(lowest, softmax):
    original = attention(softmax=softmax)
    result = fused(original)
    feeds = dict(zip("qkv", np.random.default_rng(0).normal(size=(3, 2, 3, 9)), strict=True))
    feeds["mask"] = np.triu(np.full((2, 1, 3, 3), lowest))
    feeds = {name: array.astype("float32") for name, array in feeds.items()}
    assert ops(result)["Attention"] == 1
    np.testing.assert_allclose(run(result.model, feeds)["y"], run(original, feeds)["y"], atol=2e-3)


def test_heads_that_are_merged_in_another_order_leave_the_4d_op():
    result = fused(attention(merge="moved = Transpose<perm = [0, 2, 3, 1]>(context)"))
    assert [fusion.rule for fusion in result.fusions] == ["Attention"]


@pytest.mark.parametrize(
    "changes",
    [
        {"softmax": "p = Softmax<axis = 2>(logits)"},
        {"outputs": ", float[2, 3, 3, 3] p"},
        {"scores": ATTENTION["scores"].replace("1.5", "-1.5")},
        {
            "mask": "low = Constant<value_float = -5.0>()  hide = Less(mask, root)"
            "  logits = Where(hide, low, s)"
        },
        {
            "softmax": "kept = Softmax(logits)  rate = Constant<value_float = 0.5>()"
            "  on = Constant<value = bool {1}>()  p = Dropout<seed = 1>(kept, rate, on)"
        },
    ],
)
def test_near_misses_of_attention_are_left(changes):
    assert fused(attention(**changes)).fusions == []


def test_values_whose_width_onnx_cannot_infer():
    """ONNX takes an unknown width for 0, and ONNX Runtime then refuses the next product."""
    split = ATTENTION["split"].replace("Reshape(v,", "Reshape(cut,")
    cut = """
        sizes = Shape(v)  none = Sub(sizes, sizes)  same = Add(sizes, none)
        hidden = Neg(v)  cut = Slice(hidden, none, same)"""
    flatten = ATTENTION["flatten"].replace("y =", "out =") + "  y = MatMul(out, w)"
    original = attention(split=cut + split, flatten=flatten)
    original.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(9, dtype="f"), "w"))
    for simplify in (False, True):
        assert ops(fused(original, simplify=simplify))["Transpose"] == 0


ROTARY = """
    zero = Constant<value_ints = [0]>()  two = Constant<value_ints = [2]>()
    four = Constant<value_ints = [4]>()  last = Constant<value_ints = [-1]>()
    low = Slice(x, zero, two, last)  high = Slice(x, two, four, last)
    minus = Neg(high)  turned = Concat<axis = -1>(minus, low)
    cos = Cos(angles)  sin = Sin(angles)
    a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)
"""


@pytest.mark.parametrize(
    ("angles", "count"),
    [
        ("angles = Concat<axis = -1>(f, f)", 1),
        ("times = Constant<value_ints = [1, 2]>()  angles = Tile(f, times)", 1),
        ("angles = Constant<value = float[1, 4] {1, 2, 1, 2}>()", 1),
        (
            "both = Concat<axis = -1>(f, f)  one = Constant<value_ints = [1]>()"
            "  angles = Unsqueeze(both, one)",
            1,
        ),
        ("angles = Constant<value = float[1, 4] {1, 2, 1, 3}>()", 0),
        ("g = Neg(f)  angles = Concat<axis = -1>(f, g)", 0),
        (
            "both = Concat<axis = -1>(f, f)  k = Constant<value = float[4] {1, 1, 1, 2}>()"
            "  angles = Mul(both, k)",
            0,
        ),
        (
            "both = Concat<axis = -1>(f, f)  order = Constant<value_ints = [0, 2, 1, 3]>()"
            "  angles = Gather<axis = 1>(both, order)",
            0,
        ),
        ("order = Constant<value_ints = [0, 0, 1, 1]>()  angles = Gather<axis = -1>(f, order)", 0),
        (
            "both = Concat<axis = 0>(f, f)  sizes = Constant<value_ints = [3, 4]>()"
            "  angles = Reshape(both, sizes)",
            0,
        ),
    ],
)
def test_rotary_tables_must_have_equal_halves(angles, count):
    ports = "(float[2, 3, 3, 4] x, float[3, 2] f) => (float[2, 3, 3, 4] y)"
    assert ops(fused(model(angles + ROTARY, ports, opset=23, ir=11)))["RotaryEmbedding"] == count


@pytest.mark.parametrize(
    ("text", "alpha"),
    [
        ("s = Sigmoid(x)", 1.0),
        ("k = Constant<value_float = 1.702>()  t = Mul(k, x)  s = Sigmoid(t)", 1.702),
    ],
)
def test_swish(text, alpha):
    (fusion,) = fused(model(text + "  y = Mul(x, s)", opset=24, ir=11)).fusions
    assert (fusion.op, fusion.attrs["alpha"]) == ("Swish", alpha)


@pytest.mark.parametrize(
    ("sizes", "gamma", "count"),
    [("0, 2, -1", "4, 1, 1", 1), ("0, 2, -1", "4", 1), ("1, 2, -1", "4, 1, 1", 0)],
)
def test_group_norm(sizes, gamma, count):
    text = f"""
        sizes = Constant<value_ints = [{sizes}]>()  groups = Reshape(x, sizes)
        ones = Constant<value_floats = [1.0, 1.0]>()  zeros = Constant<value_floats = [0.0, 0.0]>()
        normal = InstanceNormalization<epsilon = 0.1>(groups, ones, zeros)
        shape = Shape(x)  back = Reshape(normal, shape)
        gamma = Constant<value = float[{gamma}] {{1, 2, 3, 4}}>()
        scaled = Mul(back, gamma)  y = Add(scaled, gamma)"""
    ports = "(float[2, 4, 3, 4] x) => (float[2, 4, 3, 4] y)"
    counts = ops(fused(model(text, ports, opset=21, ir=10)))
    assert counts["GroupNormalization"] == count
    assert ("Mul" in counts) == (gamma == "4" or not count)
    assert fused(model(text, ports, opset=18)).fusions == []  # that op has a scale for each group


def test_a_block_that_several_rules_build_is_wholly_verified():
    checks = fusedsl.apply(shipped(), attention(), verify=True, simplify=True).checks
    assert [(c.rule, c.error is None) for c in checks] == [("AttentionHeads", False), (None, False)]


def test_a_users_rule_hides_a_bundled_one_of_its_name(tmp_path):
    (tmp_path / "own.fuse").write_text(
        "dialect onnx\nrule Swish { input x\noutput y\nmatch { y = Abs(x) }\nreplace { y = -x } }"
    )
    rules = fusedsl.load_rules(PATTERNS / "onnx", tmp_path)
    assert [rule.op for rule in rules if rule.name == "Swish"] == ["Neg"]


def test_queries_may_be_turned_while_keys_are_not():
    split = ATTENTION["split"].replace("0, 0, 3, 3", "0, 0, 2, 4").replace("qh =", "x =")
    angles = "angles = Constant<value = float[4] {1, 2, 1, 2}>()"
    parts = {"split": split + angles + ROTARY.replace("y =", "qh =")}
    parts["flatten"] = ATTENTION["flatten"].replace("9", "8")
    inputs = "float[2, 3, 8] q, float[2, 3, 8] k, float[2, 3, 8] v, float[3, 3] mask"
    text = "\n".join((ATTENTION | parts).values())
    counts = ops(fused(model(text, f"({inputs}) => (float[2, 3, 8] y)", opset=23, ir=11)))
    assert (counts["Attention"], counts["RotaryEmbedding"]) == (1, 1)


@pytest.mark.parametrize(("dtype", "mask"), [("float16", ""), ("float", "[3]")])
def test_one_head_of_keys_may_serve_all_queries(dtype, mask):
    inputs = f"{dtype}[2, 4, 3, 5] q, {dtype}[2, 1, 5, 3] k, {dtype}[2, 1, 3, 6] v, {dtype}{mask} m"
    text = "s = MatMul(q, k)  t = Add(s, m)  p = Softmax(t)  y = MatMul(p, v)"
    original = model(text, f"({inputs}) => ({dtype}[2, 4, 3, 6] y)", opset=23, ir=11)
    assert ops(fused(original))["Attention"] == 1


def test_a_mask_may_stretch_the_batch():
    inputs = "float[B, 2, 3, 4] q, float[B, 2, 4, 3] k, float[B, 2, 3, 4] v, float[C, 1, 3, 3] m"
    text = "s = MatMul(q, k)  t = Add(s, m)  p = Softmax(t)  y = MatMul(p, v)"
    original = model(text, f"({inputs}) => (float[N, 2, 3, 4] y)", opset=23, ir=11)
    result, random = fusedsl.apply(shipped(), original), np.random.default_rng(0)
    assert ops(result)["Attention"] == 1
    for own, of_mask in [(1, 3), (3, 1), (2, 2)]:
        shapes = {
            "q": (own, 2, 3, 4),
            "k": (own, 2, 4, 3),
            "v": (own, 2, 3, 4),
            "m": (of_mask, 1, 3, 3),
        }
        feeds = {name: random.normal(size=shape).astype("f") for name, shape in shapes.items()}
        assert_close(run(result.model, feeds), run(original, feeds))
