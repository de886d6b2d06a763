"""Dtypes and shapes in the TensorFlow dialect."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec

from fusedsl.hosts.tensorflow.knowledge import both
from fusedsl.hosts.tensorflow.walk import ShapeWalk
from fusedsl.ir.facts import Shape
from fusedsl.ir.graph import Inference, Node, Value

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
"""An assignment can give one another shape than it declares."""


class TensorFlowInference(Inference):
    """Three walks that differ in what they take on trust. None sees what another has found."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are those of the file. They may since have been removed from their body."""
        self._nodes = nodes
        self._dtypes: dict[Value, str | None] = {}
        self._quick = ShapeWalk(lambda value: value.stated.shape)
        self._derived = ShapeWalk(
            lambda value: None if value.node.inputs else value.stated.shape, _VARIABLES
        )
        self._thorough = ShapeWalk(lambda v: both(v.stated.shape, self._from_tensorflow.get(v)))

    def shape(self, value: Value) -> Shape | None:
        return self._quick.shape(value)

    def derived_shape(self, value: Value) -> Shape | None:
        return self._derived.shape(value)

    def thorough_shape(self, value: Value) -> Shape | None:
        can_learn_more = self._quick.has_gap(value) and _has_tensorflow()
        return (self._thorough if can_learn_more else self._quick).shape(value)

    def advice(self, value: Value) -> str:
        if self._quick.has_gap(value) and not _has_tensorflow():
            return "TensorFlow may be able to tell: install the `tensorflow` extra of fusedsl"
        return ""

    @cached_property
    def _from_tensorflow(self) -> Mapping[Value, Shape | None]:
        from fusedsl.hosts.tensorflow.sketch import infer_shapes

        return infer_shapes(self._nodes)

    def dtype(self, value: Value) -> str | None:
        if value not in self._dtypes:
            self._dtypes[value] = self._own_dtype(value) or self._read_as.get(value)
        return self._dtypes[value]

    def _own_dtype(self, value: Value) -> str | None:
        """As stated, or as an attribute says, or else that of an operand of the same type."""
        trail: dict[Value, None] = {}
        dtype = None
        while value not in trail and not (dtype := value.stated.dtype):
            trail[value] = None
            node = value.node
            ports = node.schema.result_ports(node.attributes) or ()
            if value.port >= len(ports):
                break
            variable, dtype = ports[value.port].type_variable, ports[value.port].dtype or None
            if not variable or variable in node.attributes:
                break
            operands = zip(node.inputs, node.schema.operand_ports(len(node.inputs)), strict=False)
            source = next((v for v, port in operands if port.type_variable == variable), None)
            if source is None:
                break
            value = source.original
            if dtype := self._dtypes.get(value):
                break
        if dtype:
            self._dtypes.update(dict.fromkeys(trail, dtype))
        return dtype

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


def _has_tensorflow() -> bool:
    try:
        return find_spec("tensorflow") is not None
    except (ImportError, ValueError):
        return False
