"""Reading graphs in which an edge names a node and a port, and saying what is wrong with them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fusedsl.errors import FuseError, did_you_mean
from fusedsl.ir.graph import Node


class NodeIndex:
    def __init__(self, nodes: Sequence[Node], where: str = "") -> None:
        """`where` says which graph of a model this is, for errors."""
        self.by_name = {node.name: node for node in nodes}
        self._where = where
        if len(self.by_name) < len(nodes):
            ((twice, _),) = Counter(node.name for node in nodes).most_common(1)
            raise FuseError(f"two nodes{where} are named `{twice}`")

    def find(self, name: str, reader: str) -> Node:
        node = self.by_name.get(name)
        if node is None:
            message = f"node `{reader}`{self._where} reads `{name}`, and no node has that name"
            raise FuseError(message + did_you_mean(name, self.by_name))
        return node


def parse_tensor(text: str) -> tuple[str, int]:
    """`name` or `name:port`."""
    if ":" in text:
        name, _, port = text.rpartition(":")
        if port.isascii() and port.isdigit() and len(port) < 10:
            return name, int(port)
    return text, 0


def resolve_tensor(text: str, nodes: Mapping[str, Node]) -> tuple[str, int]:
    """The tensor that a user means."""
    name, port = (text, 0) if text in nodes else parse_tensor(text)
    if name not in nodes:
        raise FuseError(f"the model has no output `{text}`{did_you_mean(name, nodes)}")
    return name, port


def shadowed_by_function(op: str) -> FuseError:
    cause = f"the model has a function {op}, which a bare node of that op would call"
    return FuseError(f"{cause}; use --runnable, or give the op another name")
