"""Dtypes for the places where ONNX's inference is silent, such as functions."""

from collections.abc import Iterable, Mapping

from fusedsl.graph.protocol import Dialect, Node, Tensor


def implied_dtypes(
    nodes: Iterable[Node], constants: Mapping[str, str | None], dialect: Dialect
) -> dict[Tensor, str]:
    """Tensors that share an op's type variable with a constant have that constant's dtype."""
    found = {(name, 0): dtype for name, dtype in constants.items() if dtype}
    groups = []
    for node in nodes:
        schema = dialect.schema(node.op)
        if schema is None or node.opaque or not schema.takes(len(node.inputs)):
            continue
        pairs = [*zip(node.inputs, schema.operand_ports(len(node.inputs)), strict=False)]
        pairs += [((node.name, 0), port) for port in schema.outputs[:1] if node.output_names]
        for variable in sorted({port.type_variable for _, port in pairs if not port.mixed} - {""}):
            groups.append([t for t, port in pairs if t and port.type_variable == variable])
    for group in (*groups, *reversed(groups)):
        if dtype := next((found[tensor] for tensor in group if tensor in found), None):
            found.update((tensor, dtype) for tensor in group if tensor not in found)
    return found
