"""One small tensor program, written out as an ONNX model or as a GraphDef.

Each operation also runs in NumPy, which tells a test what it may do next.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from tests.support import graphs, onnx_models


@dataclass
class Tensor:
    handle: object
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape


class Tracer:
    def __init__(self):
        self.feeds, self.made = {}, []

    def _result(self, handle, array):
        self.made.append(Tensor(handle, np.asarray(array)))
        return self.made[-1]

    def index(self, value):
        """A constant of the dialect's index type, unless it is a tensor already."""
        return value if isinstance(value, Tensor) else self.constant(np.array(value, self.INDEX))

    def vector(self, entries):
        """Of numbers and scalar tensors."""
        if not any(isinstance(each, Tensor) for each in entries):
            return self.index(list(entries))
        return self.concat([self.unsqueeze(self.index(each), 0) for each in entries], 0)

    def length(self, x, axis):
        return self.take(self.shape(x), axis, 0)

    def binary(self, op, a, b):
        a = a if isinstance(a, Tensor) else self.constant(np.array(a, b.array.dtype))
        b = b if isinstance(b, Tensor) else self.constant(np.array(b, a.array.dtype))
        is_whole = a.array.dtype.kind == "i"
        function = {
            "Add": np.add,
            "Sub": np.subtract,
            "Mul": np.multiply,
            "Div": np.floor_divide if is_whole else np.divide,
            "Pow": np.power,
            "Min": np.minimum,
            "Max": np.maximum,
        }[op]
        with np.errstate(all="ignore"):
            return self._result(self._binary(op, a, b), function(a.array, b.array))

    def unary(self, op, x):
        """Its array has the right shape and dtype, but not the right elements."""
        return self._result(self._unary(op, x), x.array)


class OnnxTracer(Tracer):
    INDEX, dialect = "int64", "onnx"

    def __init__(self):
        super().__init__()
        self._nodes, self._inputs, self._names = [], [], (f"t{n}" for n in count())

    def _node(self, op, *operands, results=1, **attributes):
        names = [next(self._names) for _ in range(results)]
        inputs = [each.handle for each in operands]
        self._nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if results == 1 else names

    def input(self, array, sizes):
        """`sizes` has a number or a name for each axis."""
        name, kind = next(self._names), helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, kind, sizes))
        self.feeds[name] = array
        return self._result(name, array)

    def constant(self, array):
        return Tensor(self._node("Constant", value=numpy_helper.from_array(array)), array)

    def _binary(self, op, a, b):
        return self._node(op, a, b)

    def _unary(self, op, x):
        return self._node(op, x)

    def cast(self, x, dtype):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._result(self._node("Cast", x, to=to), x.array.astype(dtype))

    def shape(self, x):
        return self._result(self._node("Shape", x), np.array(x.shape, self.INDEX))

    def reshape(self, x, sizes):
        return self._result(
            self._node("Reshape", x, sizes, allowzero=1), x.array.reshape(sizes.array)
        )

    def transpose(self, x, order):
        return self._result(self._node("Transpose", x, perm=list(order)), x.array.transpose(order))

    def unsqueeze(self, x, axis):
        handle = self._node("Unsqueeze", x, self.index([axis]))
        return self._result(handle, np.expand_dims(x.array, axis))

    def squeeze(self, x, axis):
        return self._result(self._node("Squeeze", x, self.index([axis])), x.array.squeeze(axis))

    def expand(self, x, sizes):
        return self._result(self._node("Expand", x, sizes), np.broadcast_to(x.array, sizes.array))

    def tile(self, x, times):
        return self._result(self._node("Tile", x, times), np.tile(x.array, times.array))

    def concat(self, parts, axis):
        array = np.concatenate([each.array for each in parts], axis)
        return self._result(self._node("Concat", *parts, axis=axis), array)

    def take(self, x, index, axis):
        handle = self._node("Gather", x, self.index(index % x.shape[axis]), axis=axis)
        return self._result(handle, x.array.take(index, axis))

    def slice(self, x, axis, start, stop, step=1):
        start, stop = self.vector([start]), self.vector([stop])
        handle = self._node("Slice", x, start, stop, self.index([axis]), self.index([step]))
        return self._result(handle, _sliced(x, axis, start, stop, step))

    def halves(self, x, axis):
        handles = self._node("Split", x, results=2, axis=axis, num_outputs=2)
        return list(map(self._result, handles, np.split(x.array, 2, axis)))

    def reduce(self, op, x, axes, keep):
        handle = self._node(f"Reduce{op}", x, self.index(axes), keepdims=int(keep))
        return self._result(handle, _reduced(op, x, axes, keep))

    def range(self, start, limit):
        start, limit = self.index(start), self.index(limit)
        handle = self._node("Range", start, limit, self.index(1))
        return self._result(handle, np.arange(start.array, limit.array, dtype=self.INDEX))

    def name(self, tensor):
        return tensor.handle

    def model(self, outputs):
        infos = [onnx.ValueInfoProto(name=each.handle) for each in outputs]
        graph = helper.make_graph(self._nodes, "traced", self._inputs, infos)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)

    def run(self, model, outputs):
        return onnx_models.run(model, self.feeds)


class TensorFlowTracer(Tracer):
    INDEX, dialect = "int32", "tensorflow"

    def __init__(self):
        super().__init__()
        self._graph = tf.Graph()

    def _node(self, op, **arguments):
        def handle(value):
            if isinstance(value, list):
                return list(map(handle, value))
            return value.handle if isinstance(value, Tensor) else value

        with self._graph.as_default():
            return getattr(tf.raw_ops, op)(**{k: handle(v) for k, v in arguments.items()})

    def input(self, array, sizes):
        shape = [size if isinstance(size, int) else None for size in sizes]
        handle = self._node("Placeholder", dtype=array.dtype, shape=shape)
        self.feeds[handle.name] = array
        return self._result(handle, array)

    def constant(self, array):
        with self._graph.as_default():
            return Tensor(tf.constant(array), array)

    def _binary(self, op, a, b):
        divide = "FloorDiv" if a.array.dtype.kind == "i" else "RealDiv"
        names = {"Add": "AddV2", "Div": divide, "Min": "Minimum", "Max": "Maximum"}
        return self._node(names.get(op, op), x=a, y=b)

    def _unary(self, op, x):
        return self._node(op, **{"features" if op == "Relu" else "x": x})

    def cast(self, x, dtype):
        return self._result(self._node("Cast", x=x, DstT=dtype), x.array.astype(dtype))

    def shape(self, x):
        return self._result(self._node("Shape", input=x), np.array(x.shape, self.INDEX))

    def reshape(self, x, sizes):
        return self._result(
            self._node("Reshape", tensor=x, shape=sizes), x.array.reshape(sizes.array)
        )

    def transpose(self, x, order):
        return self._result(
            self._node("Transpose", x=x, perm=list(order)), x.array.transpose(order)
        )

    def unsqueeze(self, x, axis):
        handle = self._node("ExpandDims", input=x, axis=axis)
        return self._result(handle, np.expand_dims(x.array, axis))

    def squeeze(self, x, axis):
        return self._result(self._node("Squeeze", input=x, axis=[axis]), x.array.squeeze(axis))

    def expand(self, x, sizes):
        handle = self._node("BroadcastTo", input=x, shape=sizes)
        return self._result(handle, np.broadcast_to(x.array, sizes.array))

    def tile(self, x, times):
        handle = self._node("Tile", input=x, multiples=times)
        return self._result(handle, np.tile(x.array, times.array))

    def concat(self, parts, axis):
        if len(parts) == 1:
            return parts[0]
        array = np.concatenate([each.array for each in parts], axis)
        return self._result(self._node("ConcatV2", values=list(parts), axis=axis), array)

    def take(self, x, index, axis):
        handle = self._node("GatherV2", params=x, indices=index % x.shape[axis], axis=axis)
        return self._result(handle, x.array.take(index, axis))

    def slice(self, x, axis, start, stop, step=1):
        before = axis % len(x.shape)
        array = _sliced(x, axis, self.vector([start]), self.vector([stop]), step)
        handle = self._node(
            "StridedSlice",
            input=x,
            begin=self.vector([0] * before + [start]),
            end=self.vector([0] * before + [stop]),
            strides=[1] * before + [step],
            end_mask=2**before - 1,
        )
        return self._result(handle, array)

    def halves(self, x, axis):
        handles = self._node("Split", axis=axis, value=x, num_split=2)
        return list(map(self._result, handles, np.split(x.array, 2, axis)))

    def reduce(self, op, x, axes, keep):
        handle = self._node(op, input=x, axis=self.index(axes), keep_dims=keep)
        return self._result(handle, _reduced(op, x, axes, keep))

    def range(self, start, limit):
        start, limit = self.index(start), self.index(limit)
        handle = self._node("Range", start=start, limit=limit, delta=1)
        return self._result(handle, np.arange(start.array, limit.array, dtype=self.INDEX))

    def name(self, tensor):
        return tensor.handle.name

    def model(self, outputs):
        return self._graph.as_graph_def()

    def run(self, model, outputs):
        return graphs.run(model, self.feeds, [self.name(each) for each in outputs])


def _sliced(x, axis, start, stop, step):
    places = range(x.shape[axis])[start.array[0] : stop.array[0] : step]
    return x.array.take(np.array(places, int), axis)


def _reduced(op, x, axes, keep):
    axes = tuple(axes.array if isinstance(axes, Tensor) else axes)
    function = np.prod if op == "Prod" else np.sum
    return function(x.array, axes, x.array.dtype, keepdims=keep)


TRACERS = [OnnxTracer, TensorFlowTracer]
