"""Where a fused model may be written."""

from collections.abc import Iterable
from pathlib import Path

from fusedsl import files
from fusedsl.errors import FileError


def beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.fused{path.suffix}")


def check_file_target(target: Path, sources: Iterable[Path]) -> None:
    if any(files.same_file(target, source) for source in sources):
        raise FileError(target, "this is an input; choose another name for the output")
    with files.explaining("write", target):
        if target.is_dir():
            raise FileError(target, "cannot write: it is a folder")
        if not target.parent.is_dir():
            raise FileError(target, f"cannot write: there is no folder {target.parent}")
