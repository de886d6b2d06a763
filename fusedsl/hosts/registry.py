"""Picking the host for a file or a proto. Each is imported only when it is needed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.hosts import formats
from fusedsl.hosts.model import Model, Runner, Workshop
from fusedsl.hosts.onnx.dialect import import_onnx, onnx_dialect
from fusedsl.hosts.tensorflow import model as tensorflow
from fusedsl.hosts.tensorflow.dialect import tensorflow_dialect
from fusedsl.hosts.tensorflow.protos import message
from fusedsl.hosts.tensorflow.reading import KINDS
from fusedsl.ir.dialect import Dialect

DIALECTS: dict[str, Callable[[], Dialect]] = {
    "tensorflow": tensorflow_dialect,
    "onnx": onnx_dialect,
}


def read_model(path: Path) -> Model:
    if os.path.isdir(path):
        path = tensorflow.graph_file(path)
    return from_bytes(formats.read_model_file(path), path)


def from_bytes(data: bytes, path: Path) -> Model:
    encoding = formats.onnx_encoding(data)
    if encoding is None:
        return tensorflow.from_bytes(data, path)
    import_onnx(f"{path}: reading an ONNX model")
    from fusedsl.hosts.onnx import model as onnx

    return onnx.from_bytes(data, path, encoding)


def adopt(given: Any, path: Path | None = None) -> Model:
    """A model made from a copy of the caller's proto. `path` is where that was read from."""
    kind = (
        ""
        if isinstance(given, type)
        else getattr(getattr(given, "DESCRIPTOR", None), "full_name", "")
    )
    if kind == "onnx.ModelProto":
        from fusedsl.hosts.onnx.model import OnnxModel

        return OnnxModel(given, path).copy()
    if kind in (f"tensorflow.{each}" for each in KINDS):
        if path and os.path.isdir(path):
            path = tensorflow.graph_file(path)
        return tensorflow.TensorFlowModel(_convert(given, message(given.DESCRIPTOR.name)), path)
    raise FuseError(
        f"cannot fuse a {type(given).__name__}: pass a GraphDef, MetaGraphDef, SavedModel,"
        " ONNX ModelProto, or an object that implements fusedsl.Graph"
    )


def release(model: Model, like: Any) -> Any:
    """The fused proto, in the caller's own class."""
    proto = model.proto
    return proto if isinstance(proto, type(like)) else _convert(proto, type(like))


def _convert(proto: Any, kind: Any) -> Any:
    """`proto` as a message of another pool's class."""
    from google.protobuf.message import Error

    try:
        return kind.FromString(proto.SerializeToString(deterministic=True))
    except (Error, ValueError) as error:
        cause = f"the model is too deeply nested, or larger than {formats.TOO_LARGE}"
        raise FuseError(cause) from error


def runner(model: Model) -> Runner:
    if isinstance(model, tensorflow.TensorFlowModel):
        from fusedsl.hosts.tensorflow.running import TensorFlowRunner

        return TensorFlowRunner(model)
    from fusedsl.hosts.onnx.model import OnnxModel
    from fusedsl.hosts.onnx.running import OnnxRunner

    assert isinstance(model, OnnxModel)
    return OnnxRunner(model)


def workshop(dialect: str) -> Workshop:
    if dialect == "tensorflow":
        from fusedsl.hosts.tensorflow.workshop import TensorFlowWorkshop

        return TensorFlowWorkshop()
    import_onnx("testing a rule of the onnx dialect")
    from fusedsl.hosts.onnx.workshop import OnnxWorkshop

    return OnnxWorkshop()
