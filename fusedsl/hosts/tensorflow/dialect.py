"""The `tensorflow` dialect."""

from functools import cache
from pathlib import Path

from fusedsl.hosts.optable import OpTable
from fusedsl.ir.dialect import Dialect

_CHEAP_OPS = "BroadcastTo Cast ExpandDims Reshape Snapshot Squeeze StopGradient Transpose"


@cache
def tensorflow_dialect() -> Dialect:
    table = OpTable(Path(__file__).with_name("ops.tsv"))
    return Dialect(
        name="tensorflow",
        schema=lambda op: next(iter(table.revisions(op)), None),
        revisions=table.revisions,
        op_names=table.names,
        operators={
            "+": ("AddV2", "Add"),
            "-": ("Sub",),
            "neg": ("Neg",),
            "*": ("Mul",),
            "/": ("RealDiv", "Div"),
        },
        constant_op="Const",
        identity_op="Identity",
        bundle_op="IdentityN",
        index_dtype="int32",
        cheap_ops=frozenset(_CHEAP_OPS.split()),
    )
