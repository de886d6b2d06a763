"""Picking the host for a file or a proto. Each is imported only when it is needed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.graph.protocol import Dialect
from fusedsl.hosts import formats
from fusedsl.hosts.model import Model, Runner
from fusedsl.hosts.tensorflow import model as tensorflow
from fusedsl.hosts.tensorflow.dialect import tensorflow_dialect
from fusedsl.hosts.tensorflow.protos import message
from fusedsl.hosts.tensorflow.reading import KINDS

DIALECTS: dict[str, Callable[[], Dialect]] = {"tensorflow": tensorflow_dialect}


def read_model(path: Path) -> Model:
    if os.path.isdir(path):
        path = tensorflow.graph_file(path)
    return from_bytes(formats.read_model_file(path), path)


def from_bytes(data: bytes, path: Path) -> Model:
    return tensorflow.from_bytes(data, path)


def adopt(proto: Any, path: Path | None = None) -> Model:
    """A model made from a copy of the caller's proto. `path` is where that was read from."""
    package, _, kind = getattr(getattr(proto, "DESCRIPTOR", None), "full_name", "").rpartition(".")
    if isinstance(proto, type) or package != "tensorflow" or kind not in KINDS:
        raise FuseError(
            f"cannot fuse a {type(proto).__name__}: pass a GraphDef, MetaGraphDef, SavedModel,"
            " ONNX ModelProto, or an object that implements fusedsl.Graph"
        )
    if path and os.path.isdir(path):
        path = tensorflow.graph_file(path)
    return tensorflow.TensorFlowModel(convert(proto, message(kind)), path)


def convert(proto: Any, kind: Any) -> Any:
    """`proto` as a message of another pool's class."""
    from google.protobuf.message import Error

    try:
        return kind.FromString(proto.SerializeToString(deterministic=True))
    except (Error, ValueError) as error:
        raise FuseError(
            f"the model is too deeply nested, or larger than {formats.TOO_LARGE}"
        ) from error


def runner(model: Model) -> Runner:
    assert isinstance(model, tensorflow.TensorFlowModel)
    from fusedsl.hosts.tensorflow.running import TensorFlowRunner

    return TensorFlowRunner(model)


def release(model: Model, like: Any) -> Any:
    """The fused model, in the caller's own class."""
    proto = model.finish()
    return proto if isinstance(proto, type(like)) else convert(proto, type(like))
