"""Reading users' files, and writing ours so that they appear whole or not at all."""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fusedsl.errors import FuseError

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@contextmanager
def explaining(action: str, path: Path) -> Iterator[None]:
    """Turn an operating system error into one line that names the file."""
    try:
        yield
    except OSError as error:
        raise FuseError(f"{path}: cannot {action}: {error.strerror or error}") from None


def read_bytes(path: Path, limit: int, limit_text: str) -> bytes:
    with explaining("read", path), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        # A pipe reports no size, so it is read in pieces until it ends or passes the limit.
        data = file.read() if 0 < size <= limit else b""
        if not size:
            pieces: list[bytes] = []
            while size <= limit and (piece := file.read(1 << 20)):
                pieces.append(piece)
                size += len(piece)
            data = b"".join(pieces) if size <= limit else b""
    if size > limit:
        raise FuseError(f"{path}: the file is larger than {limit_text}")
    return data


def decode(data: bytes) -> str:
    """Text as editors and shells save it. Stray bytes, harmless in comments, become U+FFFD."""
    return data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig", "replace")


def write_bytes(path: Path, pieces: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path at which to build a file or folder, which replaces `target` if all goes well."""
    import shutil
    import tempfile

    with explaining("write", target):
        destination = Path(os.path.realpath(target))
        if destination.exists() and not (destination.is_file() or destination.is_dir()):
            raise FuseError(f"{target}: cannot write: it is not a regular file")
        workshop = Path(tempfile.mkdtemp(prefix=".fusedsl-", dir=destination.parent))
        new, old = workshop / "new", workshop / "old"
        try:
            yield new
            if new.is_dir() and destination.is_dir():
                destination.rename(old)
            new.replace(destination)
        finally:
            if old.exists() and not destination.exists():
                old.rename(destination)
            shutil.rmtree(workshop, ignore_errors=True)


def same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False
