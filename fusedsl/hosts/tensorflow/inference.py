"""What TensorFlow adds to inference: its table, and its own inference where that has a gap."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from fusedsl.analysis.inference.engine import TableInference
from fusedsl.analysis.inference.transfer import Transfer, merged
from fusedsl.analysis.inference.walk import Walk
from fusedsl.hosts.installed import is_installed
from fusedsl.hosts.tensorflow.sizes import TABLE
from fusedsl.ir.facts import Shape
from fusedsl.ir.graph import Node, Value
from fusedsl.ir.knowledge import Sizes

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
"""An assignment can give one another shape than it declares."""


class TensorFlowInference(TableInference):
    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are those of the file. They may since have been removed from their body."""
        super().__init__(TABLE)
        self._nodes = nodes

    def thorough_sizes(self, value: Value) -> Sizes | None:
        if self._thorough.has_gap(value) and is_installed("tensorflow"):
            return self._with_tensorflow.known(value).shape
        return super().thorough_sizes(value)

    def advice(self, value: Value) -> str:
        if self._thorough.has_gap(value) and not is_installed("tensorflow"):
            return "TensorFlow may be able to tell: install the `tensorflow` extra of fusedsl"
        return ""

    def transfer_of(self, node: Node) -> Transfer | None:
        return TABLE[node.op] if node.op == "Placeholder" else super().transfer_of(node)

    def sure_transfer_of(self, node: Node) -> Transfer | None:
        return None if node.op in _VARIABLES else self.transfer_of(node)

    def given_shape(self, value: Value) -> Sizes | None:
        return None if value.node.op in _VARIABLES else super().given_shape(value)

    def noted_dtype(self, value: Value) -> str | None:
        return self._read_as.get(value)

    @cached_property
    def _with_tensorflow(self) -> Walk:
        from fusedsl.hosts.tensorflow.sketch import infer_shapes

        found: Mapping[Value, Shape | None] = infer_shapes(self._nodes)

        def note(value: Value) -> Sizes | None:
            return merged(found.get(value), value.stated.shape)

        return Walk(self.transfer_of, note, self.symbol, prefers_notes=True)

    @cached_property
    def _read_as(self) -> dict[Value, str]:
        """The dtypes that the readers of unknown ops expect."""
        dtypes = {}
        for node in self._nodes:
            ports = node.schema.operand_ports(len(node.inputs))
            for value, port in zip(node.inputs, ports, strict=False):
                if value and node.body.dialect.schema(value.original.node.op) is None:
                    dtype = port.dtype or node.attribute(port.type_variable)
                    if isinstance(dtype, str):
                        dtypes[value.original] = dtype
        return dtypes
