"""Weights that lie in files of their own."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fusedsl.errors import FuseError, printable
from fusedsl.hosts.onnx.protos import TensorProto

_STAND_IN = "Moved out of the model's file by fusedsl, for one run."


def entries(tensor: Any) -> dict[str, Any]:
    return {entry.key: entry.value for entry in tensor.external_data}


def location_of(tensor: Any) -> str:
    location = entries(tensor).get("location", "")
    if not isinstance(location, str) or not location or "\0" in location:
        name = printable(str(tensor.name))
        raise FuseError(f"the file is damaged: the external data of `{name}` has no usable path")
    return location


def leaves_folder(location: str) -> bool:
    return Path(location).is_absolute() or ".." in Path(location).parts


def relocate(tensors: Iterable[Any], locations: dict[str, str]) -> None:
    for entry in (entry for tensor in tensors for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = locations.get(entry.value, entry.value)


def read_data(tensor: Any, folder: Path, size: int) -> bytes | None:
    """The first `size` bytes of a tensor. ONNX's own reader refuses links, of which caches are made."""
    try:
        location = location_of(tensor)
        if leaves_folder(location) or not os.path.isfile(folder / location):
            return None
        with open(folder / location, "rb") as file:
            file.seek(int(entries(tensor).get("offset", 0)))
            return file.read(size)
    except (FuseError, OSError, OverflowError, ValueError):
        return None


def stand_in_size(tensor: Any) -> int:
    """The bytes that a stand-in's data took in the model's own file; 0 for any other tensor."""
    return int(entries(tensor)["length"]) if tensor.doc_string == _STAND_IN else 0


def stand_in(tensor: Any, location: str, offset: int, length: int) -> Any:
    """A tensor like this one, whose data lies in a file."""
    result = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    result.data_location, result.doc_string = TensorProto.EXTERNAL, _STAND_IN
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        result.external_data.add(key=key, value=str(value))
    return result
