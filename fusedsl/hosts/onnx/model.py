"""A whole ONNX model: its graphs and functions, and the files that hold its weights."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, shape_inference

from fusedsl import files
from fusedsl.errors import FuseError, did_you_mean
from fusedsl.graph.protocol import Dialect, Tensor
from fusedsl.graph.schema import OpSchema
from fusedsl.hosts.formats import TOO_LARGE
from fusedsl.hosts.model import beside, check_file_target
from fusedsl.hosts.onnx import structure
from fusedsl.hosts.onnx.dialect import onnx_dialect
from fusedsl.hosts.onnx.graph import OnnxGraph, Shared
from fusedsl.hosts.onnx.nodes import OURS, add_functions, import_domain


@dataclass(slots=True)
class OnnxModel:
    proto: Any
    path: Path | None = None
    _roots: list[OnnxGraph] = field(default_factory=list)
    _taken: set[str] = field(default_factory=set)
    _inferred: dict[int, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def dialect(self) -> Dialect:
        return onnx_dialect(structure.opset_of(self.proto))

    def convert(self, opset: int) -> None:
        from fusedsl.hosts.onnx.opsets import convert_opset

        self.graphs({})  # a broken graph gets our words, not the converter's
        convert_opset(self.proto, opset)

    def graphs(self, declared: Mapping[str, OpSchema]) -> Sequence[tuple[str | None, OnnxGraph]]:
        self._taken, self._inferred = set(), {}
        folder = self.path and self.path.parent
        feedable = structure.can_feed_initializers(self.proto)
        functions = frozenset(
            f"{f.domain}:{f.name}" for f in self.proto.functions if not f.overload
        )
        shared = Shared(declared, self._taken, self._value_infos, folder, feedable, functions)
        self._roots = [OnnxGraph(self.proto.graph, None, self.dialect, shared, None)]
        for function in self.proto.functions:
            if function.doc_string != OURS:
                label = ":".join(
                    str(part)
                    for part in (function.domain, function.name, function.overload)
                    if part
                )
                dialect = onnx_dialect(structure.opset_of(function))
                self._roots.append(OnnxGraph(function, label, dialect, shared, None))
        main = self._roots[0]
        main.pinned += [name for name in _mentioned(self.proto) if name in main.producers]
        return [(graph.label, graph) for root in self._roots for graph in root.family()]

    def _value_infos(self, body: Any) -> Mapping[str, Any]:
        if not self._inferred:
            ours = [graph.body for graph in self._roots[0].family()]
            light = structure.without_weights(self.proto)
            for entry in light.opset_import:
                # Reshape is the same op in opset 14, but only there does it follow a computed shape.
                if entry.domain in structure.STANDARD_DOMAINS and entry.version == 13:
                    entry.version = 14
            try:
                light = shape_inference.infer_shapes(light, data_prop=True)
            except Exception:  # then what the file states will have to do
                light = self.proto
            theirs = structure.bodies(light.graph) if ours[1:] else [light.graph]
            originals = structure.bodies(self.proto.graph) if ours[1:] else ours
            for original, inferred in zip(originals, theirs, strict=True):
                infos = (*inferred.value_info, *inferred.output, *inferred.input)
                self._inferred[id(original)] = {info.name: info for info in infos}
        if id(body) not in self._inferred:
            self._inferred[id(body)] = {info.name: info for info in body.value_info}
        return self._inferred[id(body)]

    def names(self) -> set[str]:
        return self._taken

    def resolve(self, output: str) -> Tensor:
        main = self._roots[0]
        if output not in main.producers:
            raise FuseError(
                f"the model has no tensor `{output}`{did_you_mean(output, main.producers)}"
            )
        main.pinned.append(output)
        return main.producers[output]

    def finish(self) -> Any:
        callers = []
        versions = {entry.domain: entry.version for entry in self.proto.opset_import}
        for root in self._roots:
            for graph in root.family():
                graph.finish()
                callers += [(graph.protos[name], call) for name, call in graph.calls.items()]
                for domain in sorted({node.schema.domain for node in graph.added.values()} - {""}):
                    for owner in (self.proto, root.body) if root.label else (self.proto,):
                        import_domain(owner, domain, versions.get(domain, 1))
        add_functions(self.proto, callers)
        self._roots = []
        return self.proto

    def copy(self) -> "OnnxModel":
        proto = type(self.proto)()
        proto.CopyFrom(self.proto)
        return OnnxModel(proto, self.path)

    def default_target(self) -> Path:
        assert self.path is not None
        return beside(self.path)

    def _data_files(self, target: Path) -> dict[str, tuple[Path, Path]]:
        """For each location of external data: its file, and where the output will look for it."""
        assert self.path is not None
        folder, tensors = self.path.parent, structure.external_tensors(self.proto)
        locations = sorted(
            {e.value for t in tensors for e in t.external_data if e.key == "location"}
        )
        if files.same_file(folder, target.parent):
            return {location: (folder / location, folder / location) for location in locations}
        for location in locations:
            if Path(location).is_absolute() or ".." in Path(location).parts or "\0" in location:
                raise FuseError(
                    f"{self.path}: its external data `{location}` is outside its folder"
                )
        copies = (target.with_name(f"{target.name}.data{i or ''}") for i in range(len(locations)))
        return {old: (folder / old, copy) for old, copy in zip(locations, copies, strict=True)}

    def check_target(self, target: Path) -> None:
        self._checked_copies(target)

    def _checked_copies(self, target: Path) -> dict[str, tuple[Path, Path]]:
        data = self._data_files(target)
        sources = [*filter(None, [self.path]), *(source for source, _ in data.values())]
        copies = {location: pair for location, pair in data.items() if pair[0] != pair[1]}
        for path in (target, *(copy for _, copy in copies.values())):
            check_file_target(path, sources)
        return copies

    def save(self, target: Path) -> None:
        """ONNX only looks for external data in the model's folder, so it moves with the model."""
        import shutil

        proto = self.finish()
        copies = self._checked_copies(target)
        for tensor in structure.external_tensors(proto) if copies else ():
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = copies[entry.value][1].name
        try:
            data = proto.SerializeToString(deterministic=True)
        except (EncodeError, ValueError):
            raise FuseError(f"{target}: the fused model would be larger than {TOO_LARGE}") from None
        with ExitStack() as stack:
            files.write_bytes(stack.enter_context(files.staged(target)), [data])
            for source, copy in copies.values():
                staged = stack.enter_context(files.staged(copy))
                with files.explaining(f"copy to {copy}", source):
                    shutil.copyfile(source, staged)


def _mentioned(model: Any) -> list[str]:
    """Values of the main graph that annotations and training graphs refer to."""
    notes = model.graph.quantization_annotation
    names = [
        name
        for n in notes
        for name in (n.tensor_name, *(e.value for e in n.quant_parameter_tensor_names))
    ]
    for info in model.training_info:
        names += [entry.key for entry in (*info.initialization_binding, *info.update_binding)]
        names += [
            v for body in structure.bodies(info.algorithm) for n in body.node for v in n.input
        ]
    return names


def from_bytes(data: bytes, path: Path) -> OnnxModel:
    try:
        proto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        proto = ModelProto()
    # The opset is stored after the graph, so a file that ends early lacks one or the other.
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise FuseError(f"{path}: the file is cut off or damaged, or is not an ONNX model")
    return OnnxModel(proto, path)
