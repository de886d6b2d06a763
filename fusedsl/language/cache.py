"""Keeping what is slow to build beside the package's bytecode, with the same trust and lifetime."""

import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PACKAGE = Path(__file__).parent.parent
FOLDER = Path(__file__).with_name("__pycache__")


def path_for(name: str) -> Path | None:
    """None if the package's folder cannot be written, which only costs time."""
    path = FOLDER / f"{name}.{sys.implementation.cache_tag}.pickle"
    with suppress(OSError):
        FOLDER.mkdir(exist_ok=True)
    return path if os.path.exists(path) or os.access(FOLDER, os.W_OK) else None


def remembered(sources: Sequence[Path], build: Callable[[], T]) -> T:
    """What `build` gives, for as long as neither `sources` nor the package have changed."""
    path = path_for(f"rules-{zlib.crc32(ascii(sources).encode()):08x}")
    if path is None:
        return build()
    stamp = None
    with suppress(Exception):  # whatever is wrong with a cache, building anew mends it
        stamp = [*_stamps(), *((str(source), source.read_bytes()) for source in sources)]
        with path.open("rb") as file:
            if pickle.load(file) == stamp:
                value: T = pickle.load(file)
                return value
    value = build()
    temporary = path.with_suffix(f".{os.getpid()}-{id(value)}")
    with suppress(OSError, RecursionError):
        try:
            temporary.write_bytes(pickle.dumps(stamp) + pickle.dumps(value))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    return value


def _stamps() -> Iterable[tuple[str, int, int]]:
    for folder in ("language", "ir", "hosts", "hosts/tensorflow", "hosts/onnx"):
        entries = sorted(os.scandir(PACKAGE / folder), key=lambda entry: entry.name)
        yield from (
            (e.name, e.stat().st_size, e.stat().st_mtime_ns) for e in entries if e.is_file()
        )
