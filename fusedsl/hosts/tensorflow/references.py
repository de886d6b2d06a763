"""How a NodeDef names its inputs: `node:1` in a graph, `node:argument:0` in a function."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fusedsl.graph.protocol import Tensor
from fusedsl.graph.schema import OpSchema


def parse_tensor(text: str) -> Tensor:
    if ":" in text:
        name, _, port = text.rpartition(":")
        if port.isascii() and port.isdigit() and len(port) < 10:
            return name, int(port)
    return text, 0


def graph_reference(tensor: Tensor) -> str:
    return f"{tensor[0]}:{tensor[1]}" if tensor[1] else tensor[0]


def result_labels(schema: OpSchema | None, attributes: Mapping[str, Any]) -> list[str]:
    """For each output, what follows the node's name in a function, such as `values:0`."""
    seen: Counter[str] = Counter()
    labels = []
    for port in (schema and schema.result_ports(attributes)) or ():
        labels.append(f"{port.name}:{seen[port.name]}")
        seen[port.name] += 1
    return labels


def set_inputs(definition: Any, data: Sequence[str], after: Sequence[str]) -> None:
    """TensorFlow wants the data inputs first."""
    definition.input[:] = [*data, *(f"^{name}" for name in after)] if after else data
