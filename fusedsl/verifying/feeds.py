"""The values that a model is run on: the user's, or seeded random ones."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusedsl import files
from fusedsl.errors import FuseError, did_you_mean
from fusedsl.hosts.model import Entry
from fusedsl.ir.facts import Facts
from fusedsl.ir.numbers import FLOATS, INTEGERS

ASK = "pass feeds with --feeds FILE.npz, keyed by input name"
# An integer may be a size or an index, and only running tells. Each attempt gives the range of
# the integers, and the size of every unknown axis but the first.
_ATTEMPTS = (((48, 96), 32), ((1, 5), 8), ((0, 2), 8), ((1, 2), 2))
_BATCH = 2


def read_feeds(path: Path) -> dict[str, Any]:
    with files.explaining("read", path), path.open("rb") as file:
        try:
            return dict(np.load(file, allow_pickle=False).items())
        except Exception:  # NumPy and zipfile have many ways to say so
            raise FuseError(
                f"{path}: not a .npz file of plain arrays, as numpy.savez writes"
            ) from None


def normalised(feeds: Mapping[str, Any], entries: Sequence[Entry]) -> dict[str, Any]:
    """A file that records a whole run has keys `in:NAME` and `out:NAME`; take its inputs."""
    known = {key for entry in entries for key in entry.aliases}
    if feeds and all(key.startswith(("in:", "out:")) and key not in known for key in feeds):
        feeds = {key[3:]: value for key, value in feeds.items() if key.startswith("in:")}
    for key in feeds:
        if key not in known:
            inputs = ", ".join(sorted({name for entry in entries for name in entry.inputs}))
            hint = did_you_mean(key, known) or f"; it has {inputs or 'none'}"
            raise FuseError(f"the feeds hold `{key}`, which is not an input of the model{hint}")
    return dict(feeds)


def attempts(entry: Entry, feeds: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Complete feeds to try in turn: the user's, with random values for the rest."""
    given = {entry.aliases[key]: value for key, value in feeds.items() if key in entry.aliases}
    for name in given.keys() & entry.inputs.keys():
        try:
            array = np.asarray(given[name])
        except ValueError:
            raise FuseError(f"the feed for `{name}` is not a regular array") from None
        given[name] = _fitted(name, array, entry.inputs[name])
    missing = {name: facts for name, facts in entry.inputs.items() if name not in given}
    varies = any(f.dtype in INTEGERS or None in (f.shape or ())[1:] for f in missing.values())
    for bounds, size in _ATTEMPTS if varies else _ATTEMPTS[:1]:
        yield given | {name: _random(name, facts, bounds, size) for name, facts in missing.items()}


def _fitted(name: str, value: Any, facts: Facts) -> Any:
    shape = facts.shape
    if shape is not None and (
        len(shape) != value.ndim
        or any(a not in (None, b) for a, b in zip(shape, value.shape, strict=True))
    ):
        wanted = ", ".join("?" if size is None else str(size) for size in shape)
        raise FuseError(f"the feed for `{name}` has shape {list(value.shape)}, not [{wanted}]")
    if facts.dtype not in (FLOATS | INTEGERS) - {"bfloat16"}:
        return value
    if value.dtype.kind not in ("biuf" if facts.dtype in FLOATS else "biu"):
        raise FuseError(f"the feed for `{name}` is {value.dtype}, not {facts.dtype}")
    return value.astype(facts.dtype)


def _random(name: str, facts: Facts, bounds: tuple[int, int], size: int) -> Any:
    dtype = facts.dtype
    if facts.shape is None or dtype not in FLOATS | INTEGERS | {"bool"}:
        why = (
            "its rank is not known"
            if facts.shape is None
            else f"it is {dtype or 'of unknown type'}"
        )
        raise FuseError(f"cannot make up values for `{name}`, as {why}; {ASK}")
    shape = [(size if axis else _BATCH) if n is None else n for axis, n in enumerate(facts.shape)]
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    try:
        if dtype in FLOATS:
            return generator.standard_normal(shape).astype(
                "float32" if dtype == "bfloat16" else dtype
            )
        return generator.integers(*((0, 2) if dtype == "bool" else bounds), shape).astype(dtype)
    except (MemoryError, ValueError):
        raise FuseError(f"cannot make up values for `{name}`, as it is too large; {ASK}") from None
