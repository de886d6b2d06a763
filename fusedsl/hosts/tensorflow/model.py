"""A whole TensorFlow model: its graphs, its functions, and where it came from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fusedsl import files
from fusedsl.errors import FuseError, plural
from fusedsl.graph.protocol import Dialect, Tensor
from fusedsl.graph.schema import OpSchema
from fusedsl.hosts import formats
from fusedsl.hosts.model import beside, check_file_target, resolve_tensor
from fusedsl.hosts.tensorflow import metagraph, reading, writing
from fusedsl.hosts.tensorflow.dialect import tensorflow_dialect
from fusedsl.hosts.tensorflow.function_graph import FunctionGraph
from fusedsl.hosts.tensorflow.graph import NodeGraph
from fusedsl.hosts.tensorflow.nodes import add_functions, is_ours

_LARGE_FILE = 32 << 20


@dataclass(frozen=True, slots=True)
class Part:
    """One main graph, with its library's functions."""

    meta: Any
    graph_def: Any
    main: NodeGraph
    functions: Mapping[str, FunctionGraph]

    @property
    def graphs(self) -> list[tuple[str | None, NodeGraph]]:
        return [(None, self.main), *self.functions.items()]


@dataclass(slots=True)
class TensorFlowModel:
    proto: Any
    path: Path | None = None
    """The file that holds the proto."""
    is_text: bool = False
    is_large: bool = False
    parts: list[Part] = field(default_factory=list)

    @property
    def dialect(self) -> Dialect:
        return tensorflow_dialect()

    @property
    def folder(self) -> Path | None:
        """Of a SavedModel that has one."""
        is_saved = self.proto.DESCRIPTOR.name == "SavedModel"
        if not (is_saved and self.path and self.path.name in writing.GRAPH_FILES):
            return None
        folder = self.path.parent
        return Path(os.path.abspath(folder)) if folder.name in ("", "..") else folder

    def graphs(self, declared: Mapping[str, OpSchema]) -> Sequence[tuple[str | None, NodeGraph]]:
        metas = reading.meta_graphs(self.proto) or [None]
        both = zip(metas, reading.graph_defs(self.proto), strict=False)
        self.parts = [_read_part(meta, graph_def, declared) for meta, graph_def in both]
        return [entry for part in self.parts for entry in part.graphs]

    def names(self) -> set[str]:
        return {name for part in self.parts for _, graph in part.graphs for name in graph.by_name}

    def resolve(self, output: str) -> Tensor:
        nodes = {name: node for part in self.parts for name, node in part.main.by_name.items()}
        name, port = resolve_tensor(output, nodes)
        graph = next(part.main for part in self.parts if name in part.main.by_name)
        schema = self.dialect.schema(graph.by_name[name].op)
        ports = schema.result_ports(graph.attributes(name)) if schema else None
        if port and ports is not None and port >= len(ports):
            raise FuseError(
                f"the model has no output `{output}`: {name} has {plural(len(ports), 'output')}"
            )
        return name, port

    def convert(self, opset: int) -> None:
        raise FuseError("--opset converts ONNX models, and this is a TensorFlow model")

    def finish(self) -> Any:
        for part in self.parts:
            for _, graph in part.graphs:
                graph.finish()
            calls = [call for _, graph in part.graphs for call in graph.calls.values()]
            add_functions(part.graph_def.library, calls)
            if part.meta is not None:
                metagraph.update_contexts(part.meta, part.main.edits)
        self.parts = []
        return self.proto

    def copy(self) -> "TensorFlowModel":
        proto = type(self.proto)()
        proto.CopyFrom(self.proto)
        return replace(self, proto=proto, parts=[])

    def default_target(self) -> Path:
        assert self.path is not None
        folder = self.folder
        return folder.with_name(f"{folder.name}.fused") if folder else beside(self.path)

    def check_target(self, target: Path) -> None:
        if self.folder:
            writing.check_folder_target(_folder_of(target), self.folder)
            return
        check_file_target(target, [self.path] if self.path else [])
        if self._as_text(target) and not self.is_text and writing.has_unknown_fields(self.proto):
            cause = "the model has fields that this release does not know, and text would lose them"
            raise FuseError(f"{target}: {cause}; write a .pb")

    def save(self, target: Path) -> None:
        self.check_target(target)
        pieces = writing.encode(
            self.finish(), self._as_text(target), target, piecemeal=self.is_large
        )
        if self.folder and self.path:
            writing.write_folder(_folder_of(target), self.folder, self.path.name, pieces)
        else:
            with files.staged(target) as path:
                files.write_bytes(path, pieces)

    def _as_text(self, target: Path) -> bool:
        chosen = self.proto.DESCRIPTOR.name == "GraphDef" and not (
            self.path and target == beside(self.path)
        )
        suffix = target.suffix.lower() if chosen else ""
        return {".pbtxt": True, ".pb": False}.get(suffix, self.is_text)


def _folder_of(target: Path) -> Path:
    return target.parent if target.name in writing.GRAPH_FILES else target


def _read_part(meta: Any, graph_def: Any, declared: Mapping[str, OpSchema]) -> Part:
    version = graph_def.versions.producer
    outputs = [] if meta is None else metagraph.named_tensors(meta)
    fed = set() if meta is None else metagraph.fed_nodes(meta)
    functions = {
        function.signature.name: FunctionGraph(function, declared, version)
        for function in sorted(graph_def.library.function, key=lambda f: f.signature.name)
        if not is_ours(function)
    }
    return Part(
        meta, graph_def, NodeGraph(graph_def.node, declared, version, outputs, fed), functions
    )


def from_bytes(data: bytes, path: Path) -> TensorFlowModel:
    is_text = formats.is_text(data)
    proto = (reading.parse_text if is_text else reading.parse_binary)(data, path)
    return TensorFlowModel(proto, path, is_text, len(data) > _LARGE_FILE)


def graph_file(folder: Path) -> Path:
    """The file of a SavedModel folder that holds its graphs."""
    for name in writing.GRAPH_FILES:
        if os.path.lexists(folder / name):
            return folder / name
    with files.explaining("read", folder):
        inner = sorted(p.parent for name in writing.GRAPH_FILES for p in folder.glob(f"*/{name}"))
        is_checkpoint = any(folder.glob("*.index"))
    hint = f"; did you mean {inner[-1]}?" if inner else ""
    if is_checkpoint and not hint:
        hint = "; a checkpoint holds no graph, so pass its .meta file or export a SavedModel"
    raise FuseError(f"{folder}: the folder is not a SavedModel, as it has no saved_model.pb{hint}")
