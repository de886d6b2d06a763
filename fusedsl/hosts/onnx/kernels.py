"""Where the installed ONNX Runtime lags behind the standard, and cannot load a valid model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fusedsl.hosts.installed import is_installed
from fusedsl.hosts.onnx import library, structure
from fusedsl.hosts.onnx.attributes import DTYPE_NUMBERS
from fusedsl.hosts.onnx.protos import ModelProto, TensorProto, new_info
from fusedsl.hosts.onnx.rewrite import Rewrite

_OPEN_ENDED = 1000
"""A kernel with a later last version serves only the revision that it was written for."""


def warnings(rewrites: Iterable[Rewrite], opset: int) -> Iterator[str]:
    if not is_installed("onnxruntime"):
        return
    import onnxruntime

    for lack in sorted(set(_lacks(onnxruntime, rewrites, opset))):
        runtime = f"ONNX Runtime {onnxruntime.__version__}"
        yield f"{runtime} has no {lack}, and cannot load the result, although that is valid"


def _lacks(runtime: Any, rewrites: Iterable[Rewrite], opset: int) -> Iterator[str]:
    if not _knows_opset(runtime, opset):
        yield f"opset {opset}"
        return
    types, defs = _kernel_types(runtime), library.import_onnx("--opset").defs
    kinds = {
        (
            each.op,
            each.node.schema.since,
            each.node.operands[0].dtype if each.node.operands else None,
        )
        for each in rewrites
        if each.op in types
    }
    for op, old_revision, dtype in kinds:
        if not defs.has(op, opset):
            continue
        schema: Any = defs.get_schema(op, opset)
        if schema.has_function or schema.has_context_dependent_function:
            continue
        revision = schema.since_version
        if revision not in types[op]:
            yield f"{op} for opset {opset}"
        elif dtype in DTYPE_NUMBERS and dtype != "float16":  # it computes that in float32
            name = f"tensor({TensorProto.DataType.Name(DTYPE_NUMBERS[dtype]).lower()})"
            if name in types[op].get(old_revision, ()) and name not in types[op][revision]:
                yield f"{dtype} {op} for opset {opset}"


def _knows_opset(runtime: Any, opset: int) -> bool:
    ports = [new_info("x", DTYPE_NUMBERS["float32"], [1])]
    empty = {"name": "empty", "input": ports, "output": ports}
    model = ModelProto(ir_version=8, graph=empty, opset_import=[{"domain": "", "version": opset}])
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # its errors have no common base
        return False
    return True


def _kernel_types(runtime: Any) -> dict[str, dict[int, set[str]]]:
    """By op and revision, the types that its kernels take."""
    types: dict[str, dict[int, set[str]]] = defaultdict(dict)
    for kernel in runtime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.domain in structure.STANDARD_DOMAINS:
            first, last = kernel.version_range
            for revision in range(first, (last if last < _OPEN_ENDED else first) + 1):
                taken = types[kernel.op_name].setdefault(revision, set())
                taken.update(*kernel.type_constraints.values())
    return types
