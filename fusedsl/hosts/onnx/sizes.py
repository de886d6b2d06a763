"""What ONNX's ops do to sizes and small contents.

The table holds the ops that compute with sizes, and the commonest others. For the rest, ONNX's own
inference is asked, one node at a time.
"""

from collections.abc import Sequence
from typing import Any

from fusedsl.analysis.inference import transfer
from fusedsl.analysis.inference.transfer import (
    RESHAPED,
    SCALAR,
    Application,
    Table,
    broadcast,
    elements,
    integers,
    product,
    put,
    scalar,
    shape_of,
    vector,
)
from fusedsl.hosts.installed import is_installed
from fusedsl.hosts.onnx import attributes, library
from fusedsl.hosts.onnx.protos import AttributeProto, NodeProto, TypeProto, tensor_type
from fusedsl.ir.facts import Facts
from fusedsl.ir.graph import Node
from fusedsl.ir.knowledge import (
    NOTHING,
    Elementwise,
    Filled,
    Known,
    Multiplied,
    Repeated,
    static_part,
)
from fusedsl.ir.sizes import Polynomial

TABLE = Table()

# Element by element

TABLE.of(
    "Clip CumSum Erf HardSigmoid IsInf IsNaN LeakyRelu LogSoftmax Relu Round Sigmoid Sign"
    " Softmax Softplus Trilu"
)(transfer.same_shape)
TABLE.of("Identity")(transfer.copied)
TABLE.of("Range")(transfer.counted)
TABLE.add_elementwise(
    {
        "cast": "Cast CastLike",
        "add": "Add",
        "subtract": "Sub",
        "multiply": "Mul",
        "divide": "Div",
        "power": "Pow",
        "negative": "Neg",
        "absolute": "Abs",
        "reciprocal": "Reciprocal",
        "sqrt": "Sqrt",
        "exp": "Exp",
        "log": "Log",
        "sin": "Sin",
        "cos": "Cos",
        "tanh": "Tanh",
        "floor": "Floor",
        "ceil": "Ceil",
        "equal": "Equal",
        "less": "Less",
        "less_equal": "LessOrEqual",
        "greater": "Greater",
        "greater_equal": "GreaterOrEqual",
        "logical_not": "Not",
        "logical_and": "And",
        "logical_or": "Or",
        "where": "Where",
    }
)


@TABLE.of("Sum Min Max")
def _variadic(call: Application) -> Known:
    function = {"Sum": "add", "Min": "minimum", "Max": "maximum"}[call.node.op]
    effect = Elementwise(function) if len(call.inputs) > 1 else RESHAPED
    return transfer.broadcasting(call)._replace(effect=effect)


@TABLE.of("Mod")
def _mod(call: Application) -> Known:
    effect = None if call.attribute("fmod") else Elementwise("remainder")
    return transfer.broadcasting(call)._replace(effect=effect)


@TABLE.of("Dropout")
def _dropout(call: Application) -> list[Known]:
    """Before opset 12, it is for the runtime to say whether it is training."""
    is_off = not call.has_operand(2) or call.inputs[2].values == (False,)
    is_off &= call.node.schema.since >= 7 or bool(call.attribute("is_test"))
    shape = call.inputs[0].shape
    return [Known(shape, None, RESHAPED if is_off else None), Known(shape)]


# Sources


def fill_value(node: Node) -> tuple[Any, str | None]:
    """The element that a ConstantOfShape repeats, and its dtype."""
    stored = node.attributes.get("value")
    if not isinstance(stored, bytes):
        return (0.0, "float32") if stored is None else (None, None)
    tensor = AttributeProto.FromString(stored).t
    values = attributes.read_tensor(tensor, None) or (None,)
    return values[0], attributes.tensor_facts(tensor).dtype


@TABLE.of("ConstantOfShape")
def _constant_of_shape(call: Application) -> Known:
    element, _ = fill_value(call.node)
    return Known(elements(call.inputs[0]), None, None if element is None else Filled(element))


@TABLE.of("Shape")
def _shape(call: Application) -> Known:
    shape = call.inputs[0].shape
    if shape is None:
        return Known((None,))
    return vector(shape[call.attribute("start") : call.attribute("end")])


@TABLE.of("Size")
def _size(call: Application) -> Known:
    shape = call.inputs[0].shape
    return SCALAR if shape is None else scalar(product(shape))


# Moving elements about


def _setting(call: Application, name: str, index: int) -> Sequence[Any] | None:
    """A list that older opsets hold in an attribute, and newer ones in an operand."""
    listed: Sequence[Any] | None = call.attribute(name)
    return elements(call.inputs[index]) if call.has_operand(index) else listed


@TABLE.of("Reshape")
def _reshape(call: Application) -> Known:
    source = call.inputs[0]
    if call.has_operand(1) and None in (static_part(call.inputs[1].shape) or (None,)):
        return Known(effect=RESHAPED)
    wanted = list(_setting(call, "shape", 1) or ())
    for axis, size in enumerate(wanted):
        # A symbolic entry might be 0 too. This is where a length is taken to be at least 1.
        if size == 0 and not call.attribute("allowzero"):
            wanted[axis] = source.shape[axis] if source.shape else None
    return transfer.reshaped(source, wanted)


@TABLE.of("Flatten")
def _flatten(call: Application) -> Known:
    shape, axis = call.inputs[0].shape, call.attribute("axis")
    sizes = (None, None) if shape is None else (product(shape[:axis]), product(shape[axis:]))
    return Known(sizes, None, RESHAPED)


@TABLE.of("Squeeze")
def _squeeze(call: Application) -> Known:
    axes = _setting(call, "axes", 1)
    if axes is not None and not axes:
        return Known(effect=RESHAPED)  # runtimes differ on what an empty list means
    return transfer.squeezed(call.inputs[0], axes or ())


@TABLE.of("Unsqueeze")
def _unsqueeze(call: Application) -> Known:
    return transfer.unsqueezed(call.inputs[0], _setting(call, "axes", 1) or ())


@TABLE.of("Transpose")
def _transpose(call: Application) -> Known:
    source = call.inputs[0]
    return transfer.transposed(source, call.attribute("perm") or range(len(shape_of(source)))[::-1])


@TABLE.of("Expand")
def _expand(call: Application) -> Known:
    return Known(broadcast(call.inputs[0].shape, elements(call.inputs[1])), None, Repeated())


@TABLE.of("Tile")
def _tile(call: Application) -> Known:
    source, times = call.inputs
    return transfer.tiled(source, elements(times))


@TABLE.of("Concat")
def _concat(call: Application) -> Known:
    return transfer.concatenated(call.inputs, call.attribute("axis"))


@TABLE.of("Split")
def _split(call: Application) -> list[Known]:
    source, axis, count = call.inputs[0], call.attribute("axis"), call.node.result_count
    lengths = _setting(call, "split", 1)
    if not lengths:
        size = shape_of(source)[axis]
        each = (size + count - 1) // count if isinstance(size, int) else size // count
        if each * count != size and not isinstance(size, int):
            return transfer.split(source, axis, [None] * count)
        lengths = [each] * (count - 1) + [size - each * (count - 1)]
    return transfer.split(source, axis, lengths)


@TABLE.of("Slice")
def _slice(call: Application) -> Known:
    shape = shape_of(call.inputs[0])
    starts, stops = _setting(call, "starts", 1) or (), _setting(call, "ends", 2) or ()
    axes = _setting(call, "axes", 3) or range(len(starts))
    if None in axes:
        return Known((None,) * len(shape))
    spans = transfer.whole(shape)
    steps = _setting(call, "steps", 4) or [1] * len(starts)
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        if type(step) is int and step < 0 and type(stop) is int and stop >= 2**31 - 1:
            stop = None  # going backwards, runtimes differ on what a huge end means
        spans[axis] = transfer.span(shape[axis], start, stop, step)
    return transfer.sliced(spans)


@TABLE.of("Gather")
def _gather(call: Application) -> Known:
    return transfer.gathered(call.inputs[0], call.inputs[1], call.attribute("axis"))


@TABLE.of("GatherND")
def _gather_nd(call: Application) -> Known:
    source, (*outer, depth) = map(shape_of, call.inputs)
    return Known((*outer, *source[(call.attribute("batch_dims") or 0) + depth :]))


@TABLE.of("Pad")
def _pad(call: Application) -> Known:
    shape, amounts = shape_of(call.inputs[0]), _setting(call, "pads", 1) or ()
    axes = integers(call.inputs[3]) if call.has_operand(3) else range(len(shape))
    for axis, *extra in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        shape = put(shape, axis, None if None in extra else shape[axis] + sum(extra))
    return Known(shape)


# Reducing, and layers


@TABLE.of(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd"
    " ReduceSum ReduceSumSquare"
)
def _reduce(call: Application) -> Known:
    source, axes = call.inputs[0], _setting(call, "axes", 1)
    if not axes and not call.attribute("noop_with_empty_axes"):
        axes = range(len(shape_of(source)))
    function = call.node.op.removeprefix("Reduce").lower()
    function = function if function in ("max", "mean", "min", "prod", "sum") else ""
    result = transfer.reduced(source, axes or (), call.attribute("keepdims"), function)
    return transfer.multiplied_out(source, result) if call.node.op == "ReduceProd" else result


@TABLE.of("MatMul")
def _matmul(call: Application) -> Known:
    a, b = map(shape_of, call.inputs)
    shape = (*(broadcast(a[:-2], b[:-2]) or ()), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
    return Known(shape, None, Multiplied())


@TABLE.of("Gemm")
def _gemm(call: Application) -> Known:
    a, b = map(shape_of, call.inputs[:2])
    return Known((a[1 if call.attribute("transA") else 0], b[0 if call.attribute("transB") else 1]))


@TABLE.of("GlobalAveragePool GlobalMaxPool")
def _global_pool(call: Application) -> Known:
    shape = shape_of(call.inputs[0])
    return Known(shape[:2] + (1,) * len(shape[2:]))


@TABLE.of("AveragePool Conv MaxPool")
def _window(call: Application) -> list[Known]:
    """Runtimes differ on a window that does not fit, so a length follows only from a number."""
    if call.attribute("ceil_mode") or call.attribute("auto_pad") != "NOTSET":
        return by_the_standard(call)
    batch, channels, *space = shape_of(call.inputs[0])
    window = call.attribute("kernel_shape")
    if call.node.op == "Conv":
        channels, _, *own = shape_of(call.inputs[1])
        window = window or own
    ones, pads = [1] * len(space), call.attribute("pads") or [0] * 2 * len(space)
    strides, dilations = call.attribute("strides") or ones, call.attribute("dilations") or ones
    lengths = []
    for axis, (size, width) in enumerate(zip(space, window, strict=True)):
        slack = size + sum(pads[axis :: len(space)]) - (width - 1) * dilations[axis] - 1
        lengths.append(slack // strides[axis] + 1 if type(slack) is int and slack >= 0 else None)
    return [Known((batch, channels, *lengths))] * call.node.result_count


@TABLE.of("TopK")
def _top_k(call: Application) -> list[Known]:
    (count,) = elements(call.inputs[1]) if call.has_operand(1) else (call.attribute("k"),)
    return [Known(put(shape_of(call.inputs[0]), call.attribute("axis"), count))] * 2


@TABLE.of("Resize Upsample")
def _resize(call: Application) -> Known:
    """Runtimes round differently, so a length is only known where it is scaled by a whole number."""
    shape = shape_of(call.inputs[0])
    unknown = tuple(call.symbol(call.node.result, axis) for axis in range(len(shape)))
    crops = call.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or call.node.settings.keys() & {"axes", "keep_aspect_ratio_policy"}:
        return Known(unknown)
    if call.has_operand(3):
        return Known(call.inputs[3].values or (None,) * len(shape))
    scales = call.attribute("scales") or call.inputs[-1].values
    if not scales:
        return Known((None,) * len(shape))
    rows = zip(shape, scales, unknown, strict=True)
    return Known(tuple(size * int(k) if k and k % 1 == 0 else own for size, k, own in rows))


def by_the_standard(call: Application) -> list[Known]:
    """ONNX's inference for one node. It passes named sizes on, but computes only with numbers."""
    node = call.node
    if node.schema.keeps_shape and node.result_count == 1:
        return [transfer.same_shape(call)]
    if not is_installed("onnx"):
        return [NOTHING]
    names: dict[Polynomial, str] = {}
    types, constants = {}, {}
    proto = NodeProto(op_type=node.op, output=[f"y{port}" for port in range(node.result_count)])
    for index, (value, known) in enumerate(zip(node.inputs, call.inputs, strict=True)):
        proto.input.append(f"x{index}" if value else "")
        if value is None:
            continue
        dims = known.shape and [
            size if type(size) is int else names.setdefault(size, f"s{len(names)}")
            for size in known.shape
        ]
        number = attributes.DTYPE_NUMBERS.get(value.dtype or "")
        types[f"x{index}"] = tensor_type(number, dims) if number else TypeProto()
        if known.values is not None and all(isinstance(v, int | float) for v in known.values):
            facts = Facts(value.dtype, static_part(known.shape))
            constants[f"x{index}"] = attributes.make_tensor(known.values, facts)
    try:
        for name, setting in node.attributes.items():
            type_ = node.schema.attributes[name].type
            proto.attribute.append(attributes.make_attribute(name, setting, type_))
    except (AttributeError, LookupError, TypeError, ValueError):  # the op has no such attribute
        return [NOTHING]
    found = library.inferred_types(proto, node.body.dialect.opset, types, constants)
    sizes = {name: size for size, name in names.items()}
    shapes = [attributes.named_shape(found.get(name, TypeProto()), sizes) for name in proto.output]
    if node.attributes.get("ceil_mode") and shapes[0]:  # runtimes round the last window differently
        space = (call.symbol(node.result, axis) for axis in range(2, len(shapes[0])))
        shapes = [(*shapes[0][:2], *space)] * len(shapes)
    return [Known(shape) for shape in shapes]
