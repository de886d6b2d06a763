"""Large weights stay in the file, and nobody can tell but by the memory that it takes."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
import tensorflow as tf
from google.protobuf import text_format
from onnx import helper, numpy_helper
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import fusedsl
from fusedsl.hosts import registry, weights
from fusedsl.hosts.onnx import protos
from tests.support import onnx_models
from tests.support.data import MODELS, shipped

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
KERNEL = RANDOM.normal(size=(3, 3, 32, 32)).astype("float32")
MATRIX = RANDOM.normal(size=(32, 8192)).astype("float32")
STATISTICS = RANDOM.uniform(0.5, 2, size=(4, 32)).astype("float32")


def tensorflow_graph(listed=False):
    """The kernel is folded, and the matrix is only carried along."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [1, 4, 4, 32], "x")
        convolved = tf.nn.conv2d(x, KERNEL, 1, "SAME")
        y, _, _ = v1.nn.fused_batch_norm(convolved, *STATISTICS, is_training=False)
        tf.matmul(tf.reshape(y, [16, 32]), MATRIX, name="y")
    proto = graph.as_graph_def()
    for tensor in (node.attr["value"].tensor for node in proto.node if node.op == "Const"):
        if listed and tensor.dtype == tf.float32.as_datatype_enum:
            tensor.float_val.extend(tf.make_ndarray(tensor).ravel())
            tensor.ClearField("tensor_content")
    return proto


def onnx_graph(listed=False, as_nodes=False):
    body = """c = Conv<pads = [1, 1, 1, 1]>(x, k)  n = BatchNormalization(c, a, b, m, v)
              t = Transpose<perm = [0, 2, 3, 1]>(n)  y = MatMul(t, w)"""
    model = onnx_models.model(body, "(float[1, 32, 4, 4] x) => (float[1, 4, 4, 8192] y)")
    for name, array in zip("kwabmv", [KERNEL.T, MATRIX, *STATISTICS], strict=True):
        tensor = numpy_helper.from_array(array, name)
        if listed:
            tensor = helper.make_tensor(name, tensor.data_type, array.shape, array.ravel())
        if as_nodes:
            model.graph.node.insert(0, helper.make_node("Constant", [], [name], value=tensor))
        else:
            model.graph.initializer.append(tensor)
    return model


def meta_graph():
    meta = v1.MetaGraphDef(graph_def=tensorflow_graph())
    meta.meta_info_def.tags.append("serve")
    return meta


FORMS = {
    "graph.pb": tensorflow_graph,
    "listed.pb": lambda: tensorflow_graph(listed=True),
    "graph.meta": meta_graph,
    "saved.pb": lambda: SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph()]),
    "graph.onnx": onnx_graph,
    "listed.onnx": lambda: onnx_graph(listed=True),
    "nodes.onnx": lambda: onnx_graph(as_nodes=True),
}


def saved(tmp_path, name):
    proto = FORMS[name]()
    (tmp_path / name).write_bytes(proto.SerializeToString())
    return proto, tmp_path / name


@pytest.mark.parametrize("name", FORMS)
def test_the_command_writes_what_fusing_the_whole_proto_gives(cli, tmp_path, name):
    proto, path = saved(tmp_path, name)
    tracemalloc.start()
    light = registry.read_model(path).proto
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert light.ByteSize() < weights.SMALLEST
    assert peak < MATRIX.nbytes
    status, out, _ = cli("apply", path, "--verify", "-o", tmp_path / "out")
    assert (status, "ConvBatchNorm" in out, "Verified" in out) == (0, True, True), out
    written = type(proto).FromString((tmp_path / "out").read_bytes())
    assert written == fusedsl.apply(shipped(), proto).model


def test_text_holds_the_weights(cli, tmp_path):
    proto, path = saved(tmp_path, "graph.pb")
    assert cli("apply", path, "-o", tmp_path / "out.pbtxt")[0] == 0
    written = text_format.Parse((tmp_path / "out.pbtxt").read_text(), v1.GraphDef())
    assert written == fusedsl.apply(shipped(), proto).model
    proto, path = saved(tmp_path, "nodes.onnx")
    options = "--opset", 22, "--simplify", "--verify"
    assert cli("apply", path, *options, "-o", tmp_path / "out.json")[0] == 0
    expected = fusedsl.apply(shipped(), proto, opset=22, simplify=True).model
    assert onnx.load(tmp_path / "out.json") == expected


@pytest.mark.parametrize("name", ["graph.pb", "saved.pb", "graph.onnx"])
def test_a_file_that_is_cut_off_in_a_weight_is_refused(cli, tmp_path, name):
    _, path = saved(tmp_path, name)
    os.truncate(path, path.stat().st_size // 2)
    status, _, error = cli("apply", path)
    assert (status, f"{path}: the file is cut off" in error) == (2, True)


@pytest.mark.parametrize("name", ["graph.pb", "graph.onnx"])
def test_an_input_that_changes_meanwhile_is_noticed(tmp_path, name):
    _, path = saved(tmp_path, name)
    os.utime(path, (0, 0))
    model = registry.read_model(path)
    with path.open("r+b") as file:
        file.seek(500_000)
        file.write(b"other")
    with pytest.raises(fusedsl.FuseError, match=f"{name}: the file changed"):
        model.save(tmp_path / "out")
    assert os.listdir(tmp_path) == [name]


def test_a_model_that_holds_the_text_of_a_marker_is_read_whole(cli, tmp_path):
    _, path = saved(tmp_path, "graph.onnx")
    marker = registry.read_model(path).proto.graph.initializer[0].raw_data
    proto = onnx_graph()
    proto.graph.initializer.append(numpy_helper.from_array(np.frombuffer(marker, "uint8"), "odd"))
    onnx.save(proto, path)
    assert cli("apply", path, "-o", tmp_path / "out.onnx")[0] == 0
    assert onnx.load(tmp_path / "out.onnx") == fusedsl.apply(shipped(), proto).model


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "float32",
        "float64",
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
    ],
)
def test_listed_elements_are_read_as_onnx_reads_them(dtype):
    from fusedsl.hosts.onnx.attributes import read_tensor

    array = (
        np.array([0, 1, -3, 200, -(2**31)])
        .astype("int8" if "16" in dtype else "int64")
        .astype(dtype)
    )
    tensor = helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(array.dtype), [5], array)
    assert not tensor.HasField("raw_data")
    assert read_tensor(tensor, None) == tuple(numpy_helper.to_array(tensor).tolist())


def test_fusing_an_onnx_model_needs_no_onnx(tmp_path):
    proto = fusedsl.apply(
        fusedsl.RuleSet(()), onnx.load(MODELS / "zoo/bert_torch_opset13.onnx"), opset=23
    ).model
    onnx.save(proto, tmp_path / "m.onnx")
    code = "import sys; sys.modules.update(onnx=None, onnxruntime=None); import fusedsl.__main__"
    command = [sys.executable, "-c", code, "apply", tmp_path / "m.onnx"]
    subprocess.run(command, check=True)
    assert onnx.load(tmp_path / "m.fused.onnx") == fusedsl.apply(shipped(), proto).model
    refused = subprocess.run([*command, "--opset", "24"], capture_output=True, text=True)
    assert (refused.returncode, "pip install onnx" in refused.stderr) == (2, True)


def test_a_function_is_named_by_its_weights_and_not_by_their_place(cli, tmp_path):
    (tmp_path / "r.fuse").write_text("""
        op Scale(x) -> y { }
        rule Scale {
            input x
            output y
            const c: float
            match { y = Tanh(x * full([4096], c)) }
            replace { y = Scale(x) }
        }""")
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [4096], "x")
        for factor in (2, 3, 2):
            x = tf.tanh(x * np.full(4096, factor, "float32"))
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert cli("apply", tmp_path / "r.fuse", tmp_path / "m.pb", "--runnable")[0] == 0
    rules = fusedsl.load_rules(tmp_path / "r.fuse")
    expected = fusedsl.apply(rules, graph.as_graph_def(), runnable=True)
    assert len(expected.fusions) == 3
    assert v1.GraphDef.FromString((tmp_path / "m.fused.pb").read_bytes()) == expected.model


def test_the_api_keeps_unknown_fields_and_can_copy_a_model_in_parts():
    proto = onnx_graph()
    assert (
        protos._in_parts(protos.ModelProto, proto).SerializeToString() == proto.SerializeToString()
    )
    unknown = b"\xf8\x7f\x01"
    proto.MergeFromString(unknown), proto.graph.MergeFromString(unknown)
    assert fusedsl.apply(fusedsl.RuleSet(()), proto).model == proto
