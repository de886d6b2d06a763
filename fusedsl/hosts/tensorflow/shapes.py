"""Shape rules for common ops. One may say too little, but never something false.

A rule raises wherever it needs something that is unknown, and the walk then knows nothing.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from fusedsl.hosts.tensorflow.knowledge import (
    MOST_VALUES,
    NOTHING,
    SCALAR,
    Known,
    both,
    broadcast,
    either,
    elements,
    integers,
    product,
    scalar,
    sizes,
    vector,
)
from fusedsl.ir.graph import Node


class Invocation(NamedTuple):
    node: Node
    inputs: Sequence[Known]

    def attribute(self, name: str) -> Any:
        return self.node.attribute(name)

    def shape_attribute(self, name: str) -> Any:
        shape = self.attribute(name)
        return None if shape is None else tuple(None if size < 0 else size for size in shape)

    def count(self, name: str) -> int:
        """A number of outputs, bounded so that a damaged file cannot exhaust the memory."""
        return min(int(self.attribute(name)), 100_000)


Rule = Callable[[Invocation], Known | list[Known]]
RULES: dict[str, Rule] = {}


def rule(ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def _put(shape: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """`shape` with one axis replaced by any number of others."""
    axis = range(len(shape))[axis]
    return (*shape[:axis], *new, *shape[axis + 1 :])


def _insert(shape: Sequence[Any], axis: int, size: Any) -> tuple[Any, ...]:
    axis = range(len(shape) + 1)[axis]
    return (*shape[:axis], size, *shape[axis:])


# Element by element


@rule("Identity StopGradient PreventGradient Snapshot Enter Exit NextIteration LoopCond")
def _same(call: Invocation) -> Known:
    return call.inputs[0]


@rule("IdentityN")
def _all_same(call: Invocation) -> list[Known]:
    return list(call.inputs)


@rule(
    "Abs Ceil CheckNumerics ClipByValue Cos Cumsum Elu Erf Erfc Exp Floor LeakyRelu Log Log1p"
    " LogSoftmax LogicalNot LRN Neg OnesLike Reciprocal Relu Relu6 ReverseSequence ReverseV2"
    " Acos Acosh Asin Asinh Atan Atanh Cosh Expm1 Inv IsFinite IsInf IsNan Rint Sinh Tan"
    " Round Rsqrt Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Square Tanh ZerosLike"
)
def _same_shape(call: Invocation) -> Known:
    return Known(call.inputs[0].shape)


@rule("Cast")
def _cast(call: Invocation) -> Known:
    shape, values, _ = call.inputs[0]
    keeps = values is not None and call.attribute("DstT") in ("int32", "int64")
    return Known(shape, _in_range(values) if keeps else None)


def _in_range(values: Any) -> tuple[int | None, ...]:
    """Forget what might have overflowed."""
    return tuple(None if value is None or abs(value) >= 2**31 else value for value in values)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Minimum": min,
    "Maximum": max,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
}


@rule(
    "Add AddV2 Sub Mul Minimum Maximum FloorDiv FloorMod Div DivNoNan RealDiv Pow"
    " SquaredDifference Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr"
)
def _binary(call: Invocation) -> Known:
    a, b = call.inputs
    shape = broadcast(a.shape, b.shape)
    if a.values is None or b.values is None or call.node.op not in _ARITHMETIC:
        return Known(shape)
    count, compute = product(shape or ()) or 0, _ARITHMETIC[call.node.op]
    pairs = [(a.values[i % len(a.values)], b.values[i % len(b.values)]) for i in range(count)]
    return Known(
        shape, _in_range(None if x is None or y is None else compute(x, y) for x, y in pairs)
    )


@rule("Equal NotEqual")
def _compare(call: Invocation) -> Known | list[Known]:
    return _binary(call) if call.attribute("incompatible_shape_error") else NOTHING


@rule("SelectV2")
def _select_v2(call: Invocation) -> Known:
    return Known(reduce(broadcast, (each.shape for each in call.inputs)))


@rule("Select AddN")
def _alike(call: Invocation) -> Known:
    return Known(reduce(both, (each.shape for each in call.inputs[call.node.op == "Select" :])))


# Sources


@rule("Placeholder PlaceholderV2 PlaceholderWithDefault VariableV2")
def _declared(call: Invocation) -> Known:
    # Very old files write an unknown shape as a scalar's, so a host states that one if it can.
    return Known(call.shape_attribute("shape") or None)


@rule("EnsureShape")
def _ensure_shape(call: Invocation) -> Known:
    return Known(both(call.inputs[0].shape, call.shape_attribute("shape")))


@rule("VarHandleOp")
def _variable(call: Invocation) -> Known:
    return Known((), element=call.shape_attribute("shape"))


@rule("Fill RandomUniform RandomStandardNormal TruncatedNormal")
def _filled(call: Invocation) -> Known:
    return Known(elements(call.inputs[0]))


@rule("Range")
def _range(call: Invocation) -> Known:
    bounds = [elements(each)[0] for each in call.inputs]
    if None in bounds:
        return Known((None,))
    values = range(*bounds)
    return vector(values) if len(values) < MOST_VALUES else Known((len(values),))


@rule("Shape")
def _shape(call: Invocation) -> Known:
    shape = call.inputs[0].shape
    return Known((None,)) if shape is None else vector(shape)


@rule("Size Rank")
def _size(call: Invocation) -> Known:
    shape = call.inputs[0].shape
    if shape is None:
        return SCALAR
    return scalar(len(shape) if call.node.op == "Rank" else product(shape))


# Moving elements about


@rule("Reshape")
def _reshape(call: Invocation) -> Known:
    source, wanted = call.inputs[0], elements(call.inputs[1])
    total = None if source.shape is None else product(source.shape)
    rest = product([size for size in wanted if size != -1])
    free = total // rest if total is not None and rest else None
    shape = tuple(free if size == -1 else size for size in wanted)
    return Known(shape, source.values if len(shape) < 2 else None)


@rule("BroadcastTo")
def _broadcast_to(call: Invocation) -> Known:
    return Known(elements(call.inputs[1]))


@rule("ExpandDims")
def _expand_dims(call: Invocation) -> Known:
    source, (axis,) = call.inputs[0], integers(call.inputs[1])
    return Known(_insert(sizes(source), axis, 1), None if source.shape else source.values)


@rule("Squeeze")
def _squeeze(call: Invocation) -> Known:
    shape = sizes(call.inputs[0])
    axes = {axis % len(shape) for axis in call.attribute("squeeze_dims")}
    axes = axes or {axis for axis, size in enumerate(shape) if int(size) == 1}
    return Known(tuple(size for axis, size in enumerate(shape) if axis not in axes))


@rule("Transpose")
def _transpose(call: Invocation) -> Known:
    shape, order = call.inputs[0].shape, elements(call.inputs[1])
    return Known(tuple(None if shape is None or axis is None else shape[axis] for axis in order))


@rule("Pack")
def _pack(call: Invocation) -> Known:
    shape = reduce(both, (each.shape for each in call.inputs))
    if shape == ():
        return vector([elements(each)[0] if each.values else None for each in call.inputs])
    return Known(_insert(sizes(Known(shape)), call.attribute("axis"), len(call.inputs)))


@rule("Unpack")
def _unpack(call: Invocation) -> list[Known]:
    source = call.inputs[0]
    if source.values is not None:
        return [scalar(value) for value in source.values]
    return [Known(_put(sizes(source), call.attribute("axis")))] * call.count("num")


@rule("ConcatV2")
def _concat(call: Invocation) -> Known:
    parts, (axis,) = call.inputs[:-1], integers(call.inputs[-1])
    others = reduce(both, (part.shape and _put(part.shape, axis, None) for part in parts))
    lengths: list[Any] = [part.shape[axis] if part.shape else None for part in parts]
    shape = _put(sizes(Known(others)), axis, None if None in lengths else sum(lengths))
    if len(shape) == 1 and shape[0] is not None and shape[0] < MOST_VALUES:
        return vector([value for part in parts for value in elements(part)])
    return Known(shape)


@rule("Split")
def _split(call: Invocation) -> list[Known]:
    (axis,), shape, count = integers(call.inputs[0]), sizes(call.inputs[1]), call.count("num_split")
    return [Known(_put(shape, axis, shape[axis] and shape[axis] // count))] * count


@rule("SplitV")
def _split_v(call: Invocation) -> list[Known]:
    shape, lengths, (axis,) = (
        sizes(call.inputs[0]),
        integers(call.inputs[1]),
        integers(call.inputs[2]),
    )
    rest = shape[axis] and shape[axis] - sum(length for length in lengths if length >= 0)
    return [Known(_put(shape, axis, rest if length < 0 else length)) for length in lengths]


@rule("Tile")
def _tile(call: Invocation) -> Known:
    times = elements(call.inputs[1])
    shape = call.inputs[0].shape or (None,) * len(times)
    return Known(tuple(map(product, zip(shape, times, strict=True))))


@rule("Pad PadV2 MirrorPad")
def _pad(call: Invocation) -> Known:
    shape, paddings = sizes(call.inputs[0]), call.node.inputs[1]
    is_small = call.inputs[1].shape == (len(shape), 2)
    amounts = paddings.original.node.elements if paddings and is_small else None
    if amounts is None:
        return Known((None,) * len(shape))
    extra = [amounts[2 * axis] + amounts[2 * axis + 1] for axis in range(len(shape))]
    return Known(tuple(None if a is None else a + b for a, b in zip(shape, extra, strict=True)))


@rule("Gather GatherV2")
def _gather(call: Invocation) -> Known:
    source, indices = call.inputs[:2]
    (axis,) = integers(call.inputs[2]) if call.inputs[2:] else (0,)
    if call.attribute("batch_dims"):
        return NOTHING
    shape = _put(sizes(source), axis, *sizes(indices))
    if source.values is None or indices.values is None:
        return Known(shape)
    return Known(shape, tuple(None if i is None else source.values[i] for i in indices.values))


@rule("Slice")
def _slice(call: Invocation) -> Known:
    source, starts, lengths = call.inputs[0], elements(call.inputs[1]), elements(call.inputs[2])
    rests = [
        None if size is None or start is None else size - start
        for size, start in zip(source.shape or (None,) * len(lengths), starts, strict=True)
    ]
    shape = tuple(rest if n == -1 else n for n, rest in zip(lengths, rests, strict=True))
    if source.values is None or None in (*starts, *shape):
        return Known(shape)
    return vector(source.values[starts[0] :][: shape[0]])


@rule("StridedSlice")
def _strided_slice(call: Invocation) -> Known:
    source, (starts, stops, steps) = call.inputs[0], map(elements, call.inputs[1:])
    names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    masks = [call.attribute(f"{name}_mask") for name in names]
    flags = [[mask >> i & 1 for mask in masks] for i in range(len(starts))]
    rest, values = list(sizes(source)), source.values
    shape: list[int | None] = []
    for i, (open_start, open_stop, ellipsis, new_axis, shrink) in enumerate(flags):
        if ellipsis:
            skipped = len(rest) - sum(not later[3] for later in flags[i + 1 :])
            shape, rest = shape + rest[:skipped], rest[skipped:]
        elif new_axis:
            shape.append(1)
        elif shrink:
            rest.pop(0)
            values = None if values is None or starts[i] is None else (values[starts[i]],)
        else:
            size = rest.pop(0)
            cut = slice(
                None if open_start else starts[i], None if open_stop else stops[i], steps[i]
            )
            bounds = (size, open_start or starts[i], open_stop or stops[i], steps[i])
            shape.append(None if None in bounds else len(range(size)[cut]))
            values = None if None in bounds or values is None else values[cut]
    return Known((*shape, *rest), values if len(shape) + len(rest) < 2 else None)


# Reducing and selecting


@rule("Mean Sum Prod Max Min All Any")
def _reduce(call: Invocation) -> Known:
    source, keep = call.inputs[0], call.attribute("keep_dims")
    shape = sizes(source)
    axes = {axis % len(shape) for axis in integers(call.inputs[1])}
    if call.node.op == "Prod" and source.values is not None and axes and not keep:
        return Known((), _in_range([product(source.values)]))
    if keep:
        return Known(tuple(1 if axis in axes else size for axis, size in enumerate(shape)))
    return Known(tuple(size for axis, size in enumerate(shape) if axis not in axes))


@rule("Where")
def _where(call: Invocation) -> Known:
    shape = call.inputs[0].shape
    return Known((None, None if shape is None else len(shape)))


@rule("TopKV2")
def _top_k(call: Invocation) -> list[Known]:
    return [Known(_put(sizes(call.inputs[0]), -1, *elements(call.inputs[1])))] * 2


@rule("NonMaxSuppressionV2 NonMaxSuppressionV3")
def _selected(call: Invocation) -> Known:
    return Known((None,))


@rule("OneHot")
def _one_hot(call: Invocation) -> Known:
    (depth,) = elements(call.inputs[1])
    return Known(_insert(sizes(call.inputs[0]), call.attribute("axis"), depth))


# Layers


@rule("BiasAdd")
def _bias_add(call: Invocation) -> Known:
    shape, bias = sizes(call.inputs[0]), call.inputs[1].shape
    if call.attribute("data_format") == "NCHW" or not bias:
        return Known(shape)
    return Known(_put(shape, -1, bias[0] if shape[-1] is None else shape[-1]))


@rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(call: Invocation) -> Known:
    plain = call.node.op == "MatMul"
    a, b = (each.shape or (None, None) if plain else sizes(each) for each in call.inputs)
    flip_a, flip_b = map(
        call.attribute, ("transpose_a", "transpose_b") if plain else ("adj_x", "adj_y")
    )
    batch = broadcast(a[:-2], b[:-2]) or ()
    return Known((*batch, a[-1 if flip_a else -2], b[-2 if flip_b else -1]))


@rule("Einsum")
def _einsum(call: Invocation) -> Known:
    given, result = call.attribute("equation").replace("...", ".").split("->")
    letters: dict[str, Any] = {}
    batch: Any = ()
    for labels, operand in zip(given.split(","), call.inputs, strict=True):
        shape = list(sizes(operand))
        head, dots, tail = labels.partition(".")
        middle = slice(len(head), len(shape) - len(tail))
        if dots:
            batch = broadcast(batch, tuple(shape[middle]))
            del shape[middle]
        letters.update((k, v) for k, v in zip(head + tail, shape, strict=True) if v is not None)
    return Known(tuple(s for k in result for s in (batch if k == "." else [letters.get(k)])))


@rule("Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool")
def _window(call: Invocation) -> Known:
    op, strides, padding = call.node.op, call.attribute("strides"), call.attribute("padding")
    shape = list(call.inputs[0].shape or (None,) * len(strides))
    channel = {"NHWC": 3, "NDHWC": 4, "NCHW": 1, "NCDHW": 1}[call.attribute("data_format")]
    space = [axis for axis in range(1, len(strides)) if axis != channel]
    if len(shape) != len(strides):
        return NOTHING
    if op.endswith("Pool"):
        window = [call.attribute("ksize")[axis] for axis in space]
        if call.attribute("ksize")[channel] != 1:
            return Known((None,) * len(shape))
    else:
        *window, before, after = call.inputs[1].shape or (None,) * len(shape)
        shape[channel] = product([before, after]) if op.startswith("Depthwise") else after
    dilations = call.attribute("dilations") or (1,) * len(shape)
    for axis, width in zip(space, window, strict=True):
        size, lost = (
            shape[axis],
            {"SAME": 0, "VALID": width and (width - 1) * dilations[axis]}.get(padding),
        )
        shape[axis] = None if size is None or lost is None else -((lost - size) // strides[axis])
    return Known(tuple(shape))


@rule("Conv2DBackpropInput")
def _deconvolution(call: Invocation) -> Known:
    shape = elements(call.inputs[0])
    return Known(shape if len(shape) == 4 else (None,) * 4)


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(call: Invocation) -> Known:
    return Known(call.inputs[0].shape)


@rule("ResizeBilinear ResizeNearestNeighbor")
def _resize(call: Invocation) -> Known:
    batch, _, _, depth = call.inputs[0].shape or (None,) * 4
    return Known((batch, *(call.inputs[1].values or (None, None)), depth))


@rule("CropAndResize")
def _crop(call: Invocation) -> Known:
    image, boxes = (each.shape or (None,) for each in call.inputs[:2])
    return Known((boxes[0], *(call.inputs[3].values or (None, None)), image[-1]))


# Branches, loops and their arrays


@rule("Switch")
def _switch(call: Invocation) -> list[Known]:
    return [call.inputs[0]] * 2


@rule("Merge")
def _merge(call: Invocation) -> list[Known]:
    return [reduce(either, call.inputs), SCALAR]


@rule("TensorArrayV3")
def _array(call: Invocation) -> list[Known]:
    return [Known((2,)), Known((), element="unwritten")]


@rule("TensorArrayWriteV3 TensorArrayScatterV3")
def _write(call: Invocation) -> Known:
    shape = call.inputs[2].shape
    element = shape and shape[1:] if call.node.op == "TensorArrayScatterV3" else shape
    return either(call.inputs[3]._replace(shape=()), Known((), element=element))


@rule("ReadVariableOp TensorArrayReadV3")
def _read(call: Invocation) -> Known:
    element = call.inputs[-1].element
    return Known(None if isinstance(element, str) else element)


@rule("TensorArrayGatherV3")
def _stack(call: Invocation) -> Known:
    written, (count,) = call.inputs[2].element, call.inputs[1].shape or (None,)
    element = both(
        None if isinstance(written, str) else written, call.shape_attribute("element_shape")
    )
    return Known((count, *sizes(Known(element))))


@rule("TensorArraySizeV3")
def _array_size(call: Invocation) -> Known:
    return SCALAR
