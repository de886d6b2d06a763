"""The `onnx` dialect."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.hosts.onnx.phrases import OnnxPhrases
from fusedsl.hosts.optable import OpTable
from fusedsl.ir.dialect import Dialect
from fusedsl.ir.schema import OpSchema

TABLE = Path(__file__).with_name("ops.tsv")
_CHEAP_OPS = "Cast CastLike Expand Flatten Reshape Squeeze Transpose Unsqueeze"
_LAYOUT_OPS = "Concat Dropout Expand Flatten Reshape Squeeze Sum Tile Transpose Unsqueeze"


def import_onnx(purpose: str) -> Any:
    try:
        import onnx
    except ImportError:
        raise FuseError(f"{purpose} needs ONNX: pip install onnx") from None
    return onnx


@cache
def _table() -> OpTable:
    return OpTable(TABLE)


@cache
def onnx_dialect(opset: int = 0) -> Dialect:
    """Without an opset, it serves only to check rules."""

    @cache
    def schema(op: str) -> OpSchema | None:
        import_onnx("a graph of the onnx dialect")
        from fusedsl.hosts.onnx.schemas import installed_schema

        return installed_schema(op, opset)

    return Dialect(
        name="onnx",
        make=partial(onnx_dialect, opset),
        schema=schema,
        revisions=_table().revisions,
        op_names=_table().names,
        operators={
            "+": ("Add", "Sum"),
            "-": ("Sub",),
            "neg": ("Neg",),
            "*": ("Mul",),
            "/": ("Div",),
        },
        constant_op="Constant",
        identity_op="Identity",
        bundle_op="Identity",
        index_dtype="int64",
        cheap_ops=frozenset(_CHEAP_OPS.split()),
        cast_ops=frozenset(["Cast", "CastLike"]),
        layout_ops=frozenset(_LAYOUT_OPS.split()),
        slicing_ops=frozenset(["Gather", "Slice", "Split"]),
        joining_ops=frozenset(["Concat", "Max", "Mean", "Min", "Sum"]),
        reducing_ops=frozenset(),
        reshape_op="Reshape",
        reciprocal_op="Reciprocal",
        power_op="Pow",
        phrases=OnnxPhrases(opset),
        loop_ops=frozenset(["Loop", "Scan", "SequenceMap"]),
        has_domains=True,
        opset=opset,
    )
