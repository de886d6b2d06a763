"""How a NodeDef names its inputs: `node:1` in a graph, `node:argument:0` in a function."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fusedsl.ir.graph import Node, Value
from fusedsl.ir.schema import OpSchema


def graph_reference(value: Value) -> str:
    return f"{value.node.name}:{value.port}" if value.port else value.node.name


def result_labels(schema: OpSchema | None, attributes: Mapping[str, Any]) -> list[str]:
    """For each output, what follows the node's name in a function, such as `values:0`."""
    seen: Counter[str] = Counter()
    labels = []
    for port in (schema and schema.result_ports(attributes)) or ():
        labels.append(f"{port.name}:{seen[port.name]}")
        seen[port.name] += 1
    return labels


def set_inputs(definition: Any, data: Sequence[str], control_inputs: Sequence[Node]) -> None:
    """TensorFlow wants the data inputs first."""
    definition.input[:] = [*data, *(f"^{node.name}" for node in control_inputs)]
