"""Write ops.tsv from the installed ONNX: `python -m fusedsl.hosts.onnx.generate`."""

import onnx

from fusedsl.hosts import optable
from fusedsl.hosts.onnx.dialect import TABLE
from fusedsl.hosts.onnx.schemas import schema_of
from fusedsl.ir.schema import OpSchema


def table() -> str:
    ops: dict[str, list[OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain:
            ops.setdefault(schema.name, []).append(schema_of(schema))
    release = ".".join(onnx.__version__.split(".")[:2])
    return optable.render(
        f"Generated from ONNX {release} (Apache-2.0) by generate.py. Do not edit.", ops
    )


if __name__ == "__main__":
    TABLE.write_text(table(), "utf-8")
