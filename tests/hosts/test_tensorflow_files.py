"""Every form of TensorFlow model, through the command and the API."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import fusedsl
from tests.support import graphs
from tests.support.data import MODELS, PATTERNS, shipped

v1 = tf.compat.v1
SWISH = graphs.build("x = Placeholder(dtype='float32', shape=[3])\ng = Sigmoid(x)\ny = Mul(x, g)")
SAVED = MODELS / "rpn" / "saved_model_tf2"
UNKNOWN_FIELD = b"\xa2\x06\x03abc"


def as_text(proto):
    return text_format.MessageToString(proto).encode()


def graph_of(proto):
    return (
        proto
        if isinstance(proto, GraphDef)
        else getattr(proto, "meta_graphs", [proto])[-1].graph_def
    )


FORMS = [
    SWISH,
    MetaGraphDef(graph_def=SWISH),
    MetaGraphDef(graph_def=SWISH, meta_info_def={"tags": ["serve"], "meta_graph_version": "v1"}),
    SavedModel(saved_model_schema_version=1, meta_graphs=[MetaGraphDef(graph_def=SWISH)] * 2),
]


@pytest.mark.parametrize("proto", FORMS, ids=lambda proto: type(proto).__name__)
@pytest.mark.parametrize("is_text", [False, True])
def test_a_file_is_known_by_content_and_keeps_its_form(tmp_path, cli, proto, is_text):
    name = "mödel 1.pb" if is_text else "mödel 1.pbtxt"
    (tmp_path / name).write_bytes(as_text(proto) if is_text else proto.SerializeToString())
    assert cli("apply", tmp_path / name)[0] == 0
    data, written = (tmp_path / name.replace(".", ".fused.")).read_bytes(), type(proto)()
    text_format.Parse(data, written) if is_text else written.ParseFromString(data)
    assert [node.op for node in graph_of(written).node] == ["Placeholder", "Swish"]
    before = proto.SerializeToString()
    assert fusedsl.apply(shipped(), proto).model == written
    assert proto.SerializeToString() == before


def test_the_extension_of_the_output_picks_a_graphs_encoding(tmp_path, cli):
    (tmp_path / "a.pb").write_bytes(SWISH.SerializeToString())
    cli("apply", tmp_path / "a.pb", "-o", tmp_path / "b.pbtxt")
    cli("apply", tmp_path / "b.pbtxt", "-o", tmp_path / "c.pb")
    text = text_format.Parse((tmp_path / "b.pbtxt").read_text(), GraphDef())
    assert text == GraphDef.FromString((tmp_path / "c.pb").read_bytes())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("# café\n" + text.replace("  ", "\t").rstrip()).encode("cp1252"),
    ],
)
def test_ordinary_text_graphs(tmp_path, cli, save):
    (tmp_path / "a.pbtxt").write_bytes(save(as_text(SWISH).decode()))
    assert cli("apply", tmp_path / "a.pbtxt")[0] == 0
    written = text_format.Parse((tmp_path / "a.fused.pbtxt").read_text(), GraphDef())
    assert written == fusedsl.apply(shipped(), SWISH).model


def test_unknown_fields_and_ops_are_carried_over(tmp_path, cli):
    graph = GraphDef.FromString(SWISH.SerializeToString() + UNKNOWN_FIELD)
    custom = graph.node.add(name="custom", op="NotYetInvented", input=["y"])
    custom.MergeFromString(UNKNOWN_FIELD)
    (tmp_path / "a.pb").write_bytes(graph.SerializeToString())
    assert cli("apply", tmp_path / "a.pb")[0] == 0
    data = (tmp_path / "a.fused.pb").read_bytes()
    assert (data.count(UNKNOWN_FIELD), GraphDef.FromString(data).node[-1]) == (2, custom)
    status, _, error = cli("apply", tmp_path / "a.pb", "-o", tmp_path / "b.pbtxt")
    assert (status, "text would lose them" in error) == (2, True)


def with_reference(edit):
    meta = MetaGraphDef(graph_def=SWISH)
    edit(meta)
    return meta


@pytest.mark.parametrize(
    "edit",
    [
        lambda meta: setattr(meta.signature_def["s"].outputs["gate"], "name", "g:0"),
        lambda meta: setattr(
            meta.signature_def["s"].outputs["o"].coo_sparse, "values_tensor_name", "g:0"
        ),
        lambda meta: meta.collection_def["mine"].node_list.value.append("g:0"),
        lambda meta: meta.collection_def["variables"].bytes_list.value.append(b"\x1a\x03g:0"),
        lambda meta: setattr(meta.saver_def, "save_tensor_name", "g:0"),
    ],
)
def test_signatures_collections_and_savers_name_outputs(edit):
    assert [s.code for s in fusedsl.apply(shipped(), with_reference(edit)).skipped] == [
        "model-output"
    ]


def test_a_tensor_that_a_signature_feeds_is_not_matched():
    meta = with_reference(lambda meta: setattr(meta.signature_def["s"].inputs["i"], "name", "g:0"))
    assert fusedsl.find(shipped(), meta) == []


def test_functions_keep_their_returns_and_control_outputs():
    @tf.function
    def inner(x):
        gate = tf.sigmoid(x, name="gate")
        return tf.multiply(x, gate, name="y")

    with tf.Graph().as_default() as graph:
        tf.identity(inner(v1.placeholder("float32", [3], "x")), "out")
    graph = graph.as_graph_def()
    (function,) = graph.library.function
    function.ret[next(iter(function.ret))] = "y:z:0"
    function.signature.control_output.append("wait")
    function.control_ret["wait"] = "gate"
    result = fusedsl.apply(shipped(), graph, runnable=True)
    assert [fusion.function for fusion in result.fusions] == [function.signature.name]
    fused = result.model.library.function[0]
    assert (list(fused.ret.values()), dict(fused.control_ret)) == (["y:output:0"], {"wait": "y"})
    feeds = graphs.random_feeds(graph)
    graphs.assert_close(
        graphs.run(result.model, feeds, ["out:0"]), graphs.run(graph, feeds, ["out:0"])
    )

    function.signature.output_arg.add(name="second", type=tf.float32.as_datatype_enum)
    function.ret["second"] = "gate:y:0"
    assert [skip.code for skip in fusedsl.apply(shipped(), graph).skipped] == ["model-output"]


@pytest.mark.parametrize("given", ["", "/", "/saved_model.pb"])
def test_a_saved_model_fuses_loads_and_gives_its_results(tmp_path, cli, given):
    shutil.copytree(SAVED, tmp_path / "detector")
    status, out, _ = cli("apply", PATTERNS, f"{tmp_path}/detector{given}", "--runnable", "--json")
    assert status == 0
    assert [f["op"] for f in json.loads(out)["fusions"]] == ["ClipBoxes", "RpnProposals"]
    assert not (tmp_path / "detector.fused" / "fingerprint.pb").exists()
    record = np.load(f"{SAVED}.io.npz")
    serve = tf.saved_model.load(str(tmp_path / "detector.fused")).signatures["serving_default"]
    actual = serve(image=record["in:image"], image_size=record["in:image_size"])
    graphs.assert_close(actual, {"boxes_0": record["out:boxes_0"]})


def test_a_version_1_saved_model_with_variables_assets_and_two_graphs(tmp_path, cli):
    (tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float32", [3], "x")
        scale = v1.Variable([1.0, 2.0, 3.0], use_resource=False)
        y = tf.identity((z := x * scale) * tf.sigmoid(z), "y")
        scale.load([4.0, 5.0, -6.0], session)
        signatures = {"serve": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        assets = [tf.constant(str(tmp_path / "words.txt"))]
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets)
        builder.add_meta_graph(["gpu"], signatures)
        builder.save(as_text=True)
        expected = session.run(y, {x: [1, 1, 1]})
    status, out, _ = cli("apply", tmp_path / "m", "--runnable", "--verify", "--json")
    assert (status, len(json.loads(out)["fusions"])) == (0, 2)
    assert (tmp_path / "m.fused" / "assets" / "words.txt").read_text() == "a\nb\n"
    for tag in ("serve", "gpu"):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.saved_model.load(session, [tag], str(tmp_path / "m.fused"))
            np.testing.assert_allclose(session.run("y:0", {"x:0": [1, 1, 1]}), expected, 1e-6)


def test_only_an_unchanged_earlier_output_is_replaced(tmp_path, cli):
    target = tmp_path / "out"
    assert [cli("apply", SAVED, "-o", target)[0] for _ in range(2)] == [0, 0]
    (target / "notes.txt").write_text("mine")
    shutil.copytree(SAVED, tmp_path / "other")
    for folder in (target, tmp_path / "other", tmp_path):
        status, _, error = cli("apply", SAVED, "-o", folder)
        assert (status, "not an earlier output" in error) == (2, True)
    assert "overlaps the input" in cli("apply", target, "-o", target / "inner")[2]
    assert (target / "notes.txt").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "out"]
