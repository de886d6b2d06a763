"""The protocol through which the engine reads and changes a graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from fusedsl.graph.schema import OpSchema

Tensor = tuple[str, int]
"""A node's name and one of its output ports."""

Shape = tuple[int | None, ...]


class Node(NamedTuple):
    name: str
    op: str
    inputs: tuple[Tensor | None, ...] = ()
    """In port order. None stands for an optional input that is left out."""
    after: tuple[str, ...] = ()
    """The nodes that must run first: control inputs."""
    device: str = ""
    captured: tuple[Tensor, ...] = ()
    """Tensors that the node's subgraphs read without being passed them."""
    opaque: bool = False
    """Whether its value may differ from what its op says, as when it can be fed."""
    output_names: tuple[str, ...] = ()
    """For messages, where tensors have names of their own."""
    implicit: bool = False
    """Whether it stands for an argument or a weight that the file does not count as a node."""


class Facts(NamedTuple):
    """What is certain about a tensor. None means unknown, in `shape` and for its sizes."""

    dtype: str | None = None
    shape: Shape | None = None


@dataclass(slots=True, eq=False)
class NewNode:
    name: str
    schema: OpSchema
    inputs: tuple[Tensor | None, ...]
    attributes: Mapping[str, Any]
    outputs: tuple[Facts, ...]
    after: tuple[str, ...] = ()
    device: str = ""
    operand_dtype: str | None = None
    """Of a fused op: the dtype of its first input."""
    values: tuple[Any, ...] | None = None
    """A constant's elements, in row-major order."""
    function: "Function | None" = None
    """In a runnable model, what the node computes."""
    is_alias: bool = False
    """Whether the node is only there to keep an old name alive."""
    is_opaque: bool = False
    """Whether its ports are not those of its op's prototype, so that no rule may match it."""

    @property
    def op(self) -> str:
        return self.schema.key


@dataclass(frozen=True, slots=True)
class Function:
    """The runnable form of one fused node. Its argument i is the tensor `(argument_name(i), 0)`."""

    arguments: tuple[Facts, ...]
    nodes: tuple[NewNode, ...]
    copies: tuple[tuple[str, Node], ...]
    """Nodes of the graph to copy in, each with its name and wiring inside the function."""
    results: tuple[Tensor, ...]


def argument_name(index: int) -> str:
    return f"input_{index}"


@dataclass(frozen=True, slots=True)
class Edit:
    """One fusion. Every tensor that is still read keeps its name, so no reader is rewired."""

    removed: tuple[str, ...]
    added: tuple[NewNode, ...]
    """Each after its inputs. Some take the name of a removed node."""
    outputs: tuple[Tensor, ...]
    """The tensors of removed nodes that added nodes now provide."""
    heir: str
    """The added node that takes over control edges from nodes whose names are gone."""


@runtime_checkable
class Graph(Protocol):
    @property
    def dialect(self) -> "Dialect":
        """The op set that the nodes are written in."""

    def nodes(self) -> Sequence[Node]:
        """Every node, with unique names. Inputs and weights are nodes too."""

    def outputs(self) -> Iterable[Tensor]:
        """The tensors that are read from outside the graph."""

    def attributes(self, name: str) -> Mapping[str, Any]:
        """A node's attributes as Python values: tuples for lists, names for dtypes."""

    def values(self, name: str) -> Sequence[Any] | None:
        """A constant's elements in row-major order, or None if they cannot be read."""

    def facts(self, tensor: Tensor) -> Facts:
        """What the graph states about a tensor. For a constant, both dtype and shape."""

    def rewrite(self, edits: Sequence[Edit], order: Sequence[str]) -> "Graph":
        """The graph with these edits made and its nodes in this order."""


class Inference(Protocol):
    """Works out facts that a graph does not state."""

    def facts(self, tensor: Tensor) -> Facts: ...

    def dtype(self, tensor: Tensor) -> str | None: ...

    def dig(self, tensor: Tensor) -> bool:
        """Try costlier means to learn about `tensor`; whether it is worth asking again."""

    def advice(self, tensor: Tensor) -> str:
        """What the user could do to make more known about `tensor`, if anything."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """An op set: its schemas, and which of its ops the language's notation stands for."""

    name: str
    schema: Callable[[str], OpSchema | None]
    """The schema in force for a model."""
    revisions: Callable[[str], Sequence[OpSchema]]
    """Every schema that an op has had, oldest first. Rules are checked against these."""
    op_names: Callable[[], Iterable[str]]
    operators: Mapping[str, tuple[str, ...]]
    """The ops that each of `+ - * / neg` matches. The first is the one that is built."""
    constant_op: str
    identity_op: str
    bundle_op: str
    """Like `identity_op`, for several tensors at once."""
    index_dtype: str
    """The dtype of an integer constant that nothing else gives a type."""
    has_domains: bool = False
    opset: int = 0
    infer: Callable[[Graph, Mapping[str, Node]], Inference] | None = None


def heirs_of(edits: Iterable[Edit]) -> dict[str, str]:
    """For each node whose name is gone after the edits, the node that stands for it."""
    heirs = {}
    for edit in edits:
        kept = {node.name for node in edit.added}
        heirs.update({name: edit.heir for name in edit.removed if name not in kept})
    return heirs


def inherited(after: Iterable[str], heirs: Mapping[str, str]) -> tuple[str, ...]:
    """Control inputs, with removed nodes replaced by their heirs."""
    return tuple(dict.fromkeys(heirs.get(name, name) for name in after))
