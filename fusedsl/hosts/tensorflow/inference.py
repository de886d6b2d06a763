"""Asking TensorFlow for the shapes that the walk cannot work out."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusedsl.graph.protocol import Facts, Graph, Node, Shape, Tensor
from fusedsl.hosts.tensorflow.attributes import WRITABLE, write_attribute, write_tensor
from fusedsl.hosts.tensorflow.library import import_tensorflow

_LARGEST_CONSTANT = 1024


def infer_shapes(
    graph: Graph, nodes: Mapping[str, Node], facts_of: Callable[[Tensor], Facts]
) -> Mapping[str, Sequence[Shape | None]]:
    """Import a sketch of the graph, with placeholders for weights, calls and unknown ops."""
    tf = import_tensorflow("shape inference")
    sketch = tf.compat.v1.GraphDef()
    sketch.versions.producer = tf.version.GRAPH_DEF_VERSION
    copies = {node.name: f"n{i}" for i, node in enumerate(nodes.values()) if _can_copy(node, graph)}
    stand_ins: dict[Tensor, str] = {}

    def reference(tensor: Tensor) -> str:
        if tensor[0] in copies:
            return f"{copies[tensor[0]]}:{tensor[1]}"
        if tensor not in stand_ins:
            stand_ins[tensor] = f"p{len(stand_ins)}"
            placeholder = sketch.node.add(name=stand_ins[tensor], op="Placeholder")
            dtype, shape = facts_of(tensor)
            write_attribute(placeholder.attr["dtype"], dtype or "float32", "dtype")
            write_attribute(placeholder.attr["shape"], shape, "shape")
        return stand_ins[tensor]

    try:
        for name, copy in copies.items():
            inputs = [reference(tensor) for tensor in nodes[name].inputs if tensor]
            _fill(sketch.node.add(name=copy, op=nodes[name].op, input=inputs), name, graph)
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(sketch, name="")
    except Exception:  # a graph that TensorFlow cannot take, or attributes of the wrong kind
        return {}
    results = {name: imported.get_operation_by_name(copy).outputs for name, copy in copies.items()}
    return {
        name: [None if t.shape.rank is None else tuple(t.shape.as_list()) for t in tensors]
        for name, tensors in results.items()
    }


def _can_copy(node: Node, graph: Graph) -> bool:
    schema = graph.dialect.schema(node.op)
    if schema is None or node.opaque or node.op.startswith(("Placeholder", "_")):
        return False
    if node.op == "Const":
        shape = graph.facts((node.name, 0)).shape
        small = shape is not None and math.prod(size or 0 for size in shape) <= _LARGEST_CONSTANT
        return small and graph.values(node.name) is not None
    if any(port.mutable for port in schema.inputs + schema.outputs) or node.op == "ReadVariableOp":
        return False
    return all(attribute.type in WRITABLE for attribute in schema.attributes.values())


def _fill(target: Any, name: str, graph: Graph) -> None:
    schema, attributes = graph.dialect.schema(target.op), graph.attributes(name)
    for key, attribute in schema.attributes.items() if schema else ():
        if key in attributes and attribute.type in WRITABLE:
            write_attribute(target.attr[key], attributes[key], attribute.type)
    if target.op == "Const":
        dtype, shape = graph.facts((name, 0))
        write_tensor(target.attr["value"].tensor, graph.values(name) or (), dtype or "", shape)
