"""Writing models: single files, and SavedModel folders."""

import hashlib
import json
import os
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from fusedsl import files
from fusedsl.errors import FileError
from fusedsl.hosts.formats import PROTOBUF_LIMIT, too_large
from fusedsl.hosts.tensorflow.protos import message

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
RECEIPT = ".fusedsl"
"""Says what fusedsl put in a folder, so that it replaces only its own unchanged output."""
_LEFT_OUT = {*GRAPH_FILES, RECEIPT, "fingerprint.pb"}


def as_text(proto: Any, target: Path) -> bytes:
    from google.protobuf import text_format

    data = text_format.MessageToString(proto, descriptor_pool=message.pool).encode()
    if len(data) > PROTOBUF_LIMIT:
        raise too_large(target)
    return data


def has_unknown_fields(proto: Any) -> bool:
    copy = deepcopy(proto)
    copy.DiscardUnknownFields()
    return bool(copy.ByteSize() != proto.ByteSize())


def check_folder_target(target: Path, source: Path) -> None:
    ours, theirs = Path(os.path.realpath(target)), Path(os.path.realpath(source))
    if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
        raise FileError(target, "this overlaps the input folder; choose another for the output")
    with files.explaining("write", target):
        if not ours.parent.is_dir():
            raise FileError(target, f"cannot write: there is no folder {target.parent}")
        if not ours.exists():
            return
        if not ours.is_dir():
            raise FileError(target, "a SavedModel is a folder, and this is a file")
        receipt = ours / RECEIPT
        if any(ours.iterdir()) and not (
            receipt.is_file() and receipt.read_bytes() == _receipt(ours)
        ):
            raise FileError(
                target,
                "the folder is not an earlier output, or has changed since;"
                " remove it or choose another",
            )


def write_folder(target: Path, source: Path, name: str, pieces: Iterable[bytes]) -> None:
    import shutil

    with files.staged(target) as folder:
        folder.mkdir()
        for parent, subfolders, names in os.walk(source, onerror=_raise, followlinks=True):
            there = folder / Path(parent).relative_to(source)
            for subfolder in subfolders:
                (there / subfolder).mkdir()
            for each in set(names) - (_LEFT_OUT if there == folder else set()):
                with files.explaining(f"copy to {target}", Path(parent, each)):
                    shutil.copyfile(Path(parent, each), there / each)
        files.write_bytes(folder / name, pieces)
        files.write_bytes(folder / RECEIPT, [_receipt(folder)])


def _raise(error: OSError) -> None:
    raise FileError(error.filename, f"cannot read: {error.strerror}")


def _receipt(folder: Path) -> bytes:
    """Each file with its size. Variables can be huge, but their index holds their checksums."""

    def mark(path: Path) -> Any:
        if path.name in GRAPH_FILES or path.suffix == ".index":
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return path.stat().st_size

    paths = (p for p in folder.rglob("*") if p.is_file() and p.name not in (RECEIPT, ".DS_Store"))
    listing = {path.relative_to(folder).as_posix(): mark(path) for path in paths}
    return json.dumps(listing, indent=1, sort_keys=True).encode()
