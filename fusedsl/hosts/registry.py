"""Picking the host for a file or a proto. Each is imported only when it is needed."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.files import InputFile
from fusedsl.hosts import formats
from fusedsl.hosts.model import Model, Runner, Workshop
from fusedsl.hosts.onnx.dialect import onnx_dialect
from fusedsl.hosts.pools import as_class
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
    return _from_file(formats.open_model_file(path))


def from_bytes(data: bytes, path: Path) -> Model:
    return _from_file(InputFile(path, io.BytesIO(data)))


def _from_file(file: InputFile) -> Model:
    encoding = formats.onnx_encoding(file)
    if encoding is None:
        return tensorflow.from_file(file)
    from fusedsl.hosts.onnx import model as onnx

    return onnx.from_file(file, encoding)


def adopt(given: Any, path: Path | None = None) -> Model:
    """A model made from a copy of the caller's proto. `path` is where that was read from."""
    kind = (
        ""
        if isinstance(given, type)
        else getattr(getattr(given, "DESCRIPTOR", None), "full_name", "")
    )
    if kind == "onnx.ModelProto":
        from fusedsl.hosts.onnx.model import OnnxModel
        from fusedsl.hosts.onnx.protos import ModelProto, model_as

        return OnnxModel(model_as(ModelProto, given), path)
    if kind in (f"tensorflow.{each}" for each in KINDS):
        if path and os.path.isdir(path):
            path = tensorflow.graph_file(path)
        return tensorflow.TensorFlowModel(as_class(message(given.DESCRIPTOR.name), given), path)
    raise FuseError(
        f"cannot fuse a {type(given).__name__}: pass a GraphDef, MetaGraphDef, SavedModel,"
        " ONNX ModelProto, or an object that implements fusedsl.Graph"
    )


def release(model: Model, like: Any) -> Any:
    """The fused proto, in the caller's own class."""
    if isinstance(model.proto, type(like)):
        return model.proto
    if isinstance(model, tensorflow.TensorFlowModel):
        return as_class(type(like), model.proto)
    from fusedsl.hosts.onnx.protos import model_as

    return model_as(type(like), model.proto)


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
    from fusedsl.hosts.onnx.workshop import OnnxWorkshop

    return OnnxWorkshop()
