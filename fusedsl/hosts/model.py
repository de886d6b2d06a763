"""What each host gives the rest of fusedsl: a whole model, and a way to run it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from fusedsl import files
from fusedsl.errors import FuseError, did_you_mean
from fusedsl.graph.protocol import Dialect, Facts, Graph, Node, Tensor
from fusedsl.graph.schema import OpSchema

Site = tuple[str | None, str]
"""A graph's label, and the name of a tensor in that graph."""


class Graphs(Protocol):
    """What the engine needs of a model."""

    @property
    def dialect(self) -> Dialect: ...

    def graphs(self, declared: Mapping[str, OpSchema]) -> Sequence[tuple[str | None, Graph]]:
        """The graphs to search, with their labels. A main graph has none. Call this first."""

    def names(self) -> set[str]:
        """Every name that a new node must avoid."""

    def resolve(self, output: str) -> Tensor:
        """The tensor of a main graph that a user means."""


class Model(Graphs, Protocol):
    """A proto that fusedsl owns, and so may change in place."""

    path: Path | None
    """The file that it was read from."""

    def convert(self, opset: int) -> None:
        """Move to another version of the op set, before anything else is done."""

    def finish(self) -> Any:
        """The proto, with all edits in it."""

    def copy(self) -> "Model": ...

    def default_target(self) -> Path:
        """Where the fused form of a model that was read from disk goes."""

    def check_target(self, target: Path) -> None:
        """Refuse a target whose writing would lose something."""

    def save(self, target: Path) -> None:
        """Write the model, whole or not at all. It may not be used afterwards."""


class Entry(NamedTuple):
    """One way to run a model, such as a signature."""

    name: str
    inputs: Mapping[str, Facts]
    """Those that must be fed."""
    aliases: Mapping[str, str]
    """Every key by which something can be fed, to its name in `inputs` or in the graph."""
    fetches: Mapping[str, str]
    """The outputs to compare: what to call each, and its name in the graph."""
    part: int = 0
    """Which main graph it belongs to, where a model has several."""


@dataclass(frozen=True, slots=True)
class Observed:
    outputs: Mapping[str, Any]
    sites: Mapping[Site, Sequence[Any]]
    """Every value that each watched tensor took. In a loop there are many. Upstream first."""


class Runner(Protocol):
    def entries(self, outputs: Sequence[str]) -> Sequence[Entry]: ...

    def run(self, entry: Entry, feeds: Mapping[str, Any], watch: Iterable[Site]) -> Observed:
        """Raises RunFailed with the runtime's own words."""


class RunFailed(FuseError):
    """The runtime could not load or run a model."""


def beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.fused{path.suffix}")


def check_file_target(target: Path, sources: Iterable[Path]) -> None:
    if any(files.same_file(target, source) for source in sources):
        raise FuseError(f"{target}: this is an input; choose another name for the output")
    with files.explaining("write", target):
        if target.is_dir():
            raise FuseError(f"{target}: cannot write: it is a folder")
        if not target.parent.is_dir():
            raise FuseError(f"{target}: cannot write: there is no folder {target.parent}")


def check_wiring(nodes: Sequence[Node], where: str = "") -> None:
    """Refuse a graph whose names do not make a graph."""
    names = {node.name for node in nodes}
    if len(names) < len(nodes):
        ((twice, _),) = Counter(node.name for node in nodes).most_common(1)
        raise FuseError(f"two nodes{where} are named `{twice}`")
    read = {tensor[0] for node in nodes for tensor in node.inputs if tensor}
    read.update(name for node in nodes for name in node.after)
    for missing in sorted(read - names):
        reader = next(n for n in nodes if missing in (*n.after, *(t and t[0] for t in n.inputs)))
        message = f"node `{reader.name}`{where} reads `{missing}`, and no node has that name"
        raise FuseError(message + did_you_mean(missing, names))


def resolve_tensor(text: str, nodes: Mapping[str, Node]) -> Tensor:
    """`name` or `name:port`."""
    name, _, port = text.rpartition(":")
    is_port = text not in nodes and port.isascii() and port.isdigit() and len(port) < 9
    tensor = (name, int(port)) if is_port else (text, 0)
    if tensor[0] not in nodes:
        raise FuseError(f"the model has no output `{text}`{did_you_mean(tensor[0], nodes)}")
    return tensor
