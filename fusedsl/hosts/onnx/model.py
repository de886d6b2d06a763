"""A whole ONNX model: its proto, and the files that hold its weights."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from fusedsl import files
from fusedsl.errors import FuseError
from fusedsl.hosts.formats import TOO_LARGE
from fusedsl.hosts.model import beside, check_file_target
from fusedsl.hosts.onnx import structure
from fusedsl.hosts.onnx.dialect import onnx_dialect
from fusedsl.hosts.onnx.program import OnnxProgram
from fusedsl.ir.dialect import Dialect
from fusedsl.ir.schema import OpSchema


@dataclass(slots=True)
class OnnxModel:
    proto: Any
    path: Path | None = None

    @property
    def dialect(self) -> Dialect:
        return onnx_dialect(structure.opset_of(self.proto))

    def convert(self, opset: int) -> None:
        from fusedsl.hosts.onnx.opsets import convert_opset

        self.read({})  # a broken graph gets our words, not the converter's
        convert_opset(self.proto, opset)

    def read(self, declared: Mapping[str, OpSchema]) -> OnnxProgram:
        return OnnxProgram(self.proto, declared, self.path.parent if self.path else None)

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

        proto = self.proto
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


def from_bytes(data: bytes, path: Path) -> OnnxModel:
    try:
        proto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        proto = ModelProto()
    # The opset is stored after the graph, so a file that ends early lacks one or the other.
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise FuseError(f"{path}: the file is cut off or damaged, or is not an ONNX model")
    return OnnxModel(proto, path)
