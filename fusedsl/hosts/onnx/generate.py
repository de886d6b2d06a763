"""Write descriptors.binpb and ops.tsv from the installed ONNX.

Run `python -m fusedsl.hosts.onnx.generate` to move to a new ONNX release.
"""

import onnx

from fusedsl.hosts import optable, pools
from fusedsl.hosts.onnx.dialect import TABLE
from fusedsl.hosts.onnx.protos import message
from fusedsl.hosts.onnx.schemas import schema_of
from fusedsl.ir.schema import OpSchema


def descriptor_set() -> bytes:
    return pools.descriptor_set([onnx.onnx_ml_pb2])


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
    message.path.write_bytes(descriptor_set())
    TABLE.write_text(table(), "utf-8")
