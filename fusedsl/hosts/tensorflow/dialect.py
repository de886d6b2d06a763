"""The `tensorflow` dialect."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fusedsl.graph.protocol import Dialect, Graph, Inference, Node
from fusedsl.hosts.optable import OpTable


@cache
def tensorflow_dialect() -> Dialect:
    table = OpTable(Path(__file__).with_name("ops.tsv"))
    return Dialect(
        name="tensorflow",
        schema=lambda op: next(iter(table.revisions(op)), None),
        revisions=table.revisions,
        op_names=table.names,
        operators={
            **{"+": ("AddV2", "Add"), "-": ("Sub",), "neg": ("Neg",)},
            **{"*": ("Mul",), "/": ("RealDiv", "Div")},
        },
        constant_op="Const",
        identity_op="Identity",
        bundle_op="IdentityN",
        index_dtype="int32",
        infer=_infer,
    )


def _infer(graph: Graph, nodes: Mapping[str, Node]) -> Inference:
    from fusedsl.hosts.tensorflow.walk import ShapeWalk

    return ShapeWalk(graph, nodes)
