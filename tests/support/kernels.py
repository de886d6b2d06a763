"""The fused ops in NumPy, written from their prototypes and not from their bodies."""

import inspect
import math

import numpy as np

KERNELS = {}


def kernel(function):
    KERNELS[function.__name__] = function
    return function


def run(op, inputs, attributes):
    attributes, function = dict(attributes), KERNELS[op]
    absent, given = attributes.pop("absent_inputs", ()), iter(inputs)
    parameters = inspect.signature(function).parameters.values()
    ports = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    operands = [None if port in absent else np.asarray(next(given)) for port in ports]
    assert next(given, None) is None
    operands = [
        o.astype("float32") if o is not None and o.dtype == "float16" else o for o in operands
    ]
    with np.errstate(all="ignore"):
        results = function(*operands, **attributes)
    return results if isinstance(results, tuple) else (results,)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@kernel
def ClipBoxes(boxes_input, img_size):
    assert boxes_input.ndim == 2
    height, width = img_size
    return np.minimum(np.maximum(boxes_input, 0), np.float32([width, height, width, height]))


def overlap(a, b):
    (a_low, a_high), (b_low, b_high) = (np.sort(box.reshape(2, 2), axis=0) for box in (a, b))
    areas = np.prod(a_high - a_low), np.prod(b_high - b_low)
    shared = np.prod(np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0))
    return shared / (sum(areas) - shared) if min(areas) > 0 else 0


@kernel
def RpnProposalsWithScores(
    rois, cls_bg_prob, img_size, *, score_threshold, k, min_size, nms_threshold, post_nms_num,
    score_filter, box_filter,
):  # fmt: skip
    assert rois.shape[0] == 4
    order = np.argsort(-cls_bg_prob, kind="stable")
    if score_filter:
        order = order[cls_bg_prob[order] > np.float32(score_threshold)]
    boxes, scores = ClipBoxes(rois.T[order[:k]], img_size), cls_bg_prob[order[:k]]
    if box_filter:
        large = (boxes[:, 2:] - boxes[:, :2] > np.float32(min_size)).all(axis=1)
        boxes, scores = boxes[large], scores[large]
    kept = []
    for row, box in enumerate(boxes):
        if len(kept) < post_nms_num and all(overlap(box, boxes[i]) <= nms_threshold for i in kept):
            kept.append(row)
    return boxes[kept], scores[kept]


@kernel
def RpnProposals(rois, cls_bg_prob, img_size, *, score_sigmoid, **attributes):
    assert not score_sigmoid
    return RpnProposalsWithScores(rois, cls_bg_prob, img_size, **attributes)[0]


@kernel
def Gelu(x, *, approximate):
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


@kernel
def Swish(x, *, scale):
    return x * sigmoid(scale * x)


@kernel
def HardSwish(x):
    return x * np.clip(x + 3, 0, 6) / 6


def normalise(x, gamma, beta, axes, epsilon):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + epsilon) * gamma + beta, mean, variance


@kernel
def LayerNorm(x, gamma, beta, *, begin_norm_axis, begin_params_axis, epsilon):
    assert gamma.shape == beta.shape == x.shape[begin_params_axis:]
    return normalise(x, gamma, beta, tuple(range(x.ndim))[begin_norm_axis:], epsilon)


@kernel
def InstanceNorm(x, gamma, beta, *, data_format, epsilon):
    assert len(data_format) == x.ndim
    assert gamma.shape == beta.shape == (x.shape[data_format.index("C")],)
    shape = [-1 if letter == "C" else 1 for letter in data_format]
    axes = tuple(axis for axis, letter in enumerate(data_format) if letter in "DHW")
    return normalise(x, gamma.reshape(shape), beta.reshape(shape), axes, epsilon)


@kernel
def DecodeBboxV2(boxes, anchors, *, scales, decode_clip, reversed_box):
    assert boxes.shape == anchors.shape and not decode_clip and not reversed_box
    codes, sizes = boxes / np.float32(scales), anchors[:, 2:] - anchors[:, :2]
    centres = codes[:, :2] * sizes + (anchors[:, :2] + anchors[:, 2:]) / 2
    halves = np.exp(codes[:, 2:]) * sizes / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)


@kernel
def ToAbsoluteBBox(normalized_boxes, shape_hw, *, reversed_box):
    _, height, width, _ = shape_hw
    assert not reversed_box
    return normalized_boxes * np.float32([height, width, height, width])


@kernel
def NormalizeBBox(boxes, shape_hw, *, reversed_box):
    assert not reversed_box
    images = zip(boxes, shape_hw, strict=True)
    return np.stack([each / np.float32([h, w, h, w]) for each, (h, w, _) in images])


@kernel
def KeepRatioResizeBilinear(
    images, *, min_dimension, max_dimension, align_corners, half_pixel_centers
):
    sizes = np.float32(images.shape[1:3])
    scale = min(np.float32(min_dimension) / sizes.min(), np.float32(max_dimension) / sizes.max())
    for axis, (old, new) in enumerate(zip(sizes, np.rint(sizes * scale), strict=True), 1):
        step = (old - 1) / (new - 1) if align_corners and new > 1 else old / new
        shift = np.float32(0.5 * half_pixel_centers)
        source = np.clip((np.arange(new, dtype="float32") + shift) * step - shift, 0, old - 1)
        weight = (source % 1).reshape([-1] + [1] * (3 - axis))
        low, high = (images.take(f(source).astype(int), axis) for f in (np.floor, np.ceil))
        images = low + (high - low) * weight
    return images


@kernel
def BasicLSTMCell(
    x, h, c, w, b, mask, *, forget_bias, keep_prob=1, state_is_tuple=True, activation="tanh"
):
    assert (mask, keep_prob, state_is_tuple, activation) == (None, 1, True, "tanh")
    i, j, f, o = np.split(np.hstack([x, h]) @ w + b, 4, axis=1)
    i, j, f, o = sigmoid(i), np.tanh(j), sigmoid(f + forget_bias), sigmoid(o)
    ct = c * f + i * j
    return ct, np.tanh(ct) * o, i, j, f, o, np.tanh(ct)


PLAIN = {
    **{"direction": "UNIDIRECTIONAL", "cell_depth": 1, "keep_prob": 1, "cell_clip": -1},
    **{"num_proj": 0, "time_major": True, "activation": "tanh", "is_training": True},
}


def running(t, x, seq_length):
    return np.full((x.shape[1], 1), True) if seq_length is None else (t < seq_length)[:, None]


@kernel
def DynamicRNN(x, w, b, seq_length, init_h, init_c, wci, wcf, wco, mask, *, forget_bias, **rest):
    assert rest == PLAIN | {"cell_type": "LSTM", "use_peephole": False, "gate_order": "ijfo"}
    assert wci is wcf is wco is None
    h, c, steps = init_h, init_c, []
    for t, xt in enumerate(x):
        ct, ht, *gates = BasicLSTMCell(xt, h, c, w, b, mask, forget_bias=forget_bias)
        live = running(t, x, seq_length)
        h, c = np.where(live, ht, h), np.where(live, ct, c)
        steps.append([ht * live, h, c, *gates])
    return tuple(np.stack(steps, axis=1))


@kernel
def DynamicGRUV2(
    x,
    weight_input,
    weight_hidden,
    bias_input,
    bias_hidden,
    seq_length,
    init_h,
    *,
    gate_order,
    reset_after,
    **rest,
):
    def gates(t, weight, bias):
        assert bias is None or bias.shape == weight.shape[1:]
        total = t @ weight + (0 if bias is None else bias)
        return dict(zip(gate_order, np.split(total, 3, axis=1), strict=True))

    assert rest == PLAIN
    h, steps = init_h, []
    for t, xt in enumerate(x):
        given, hidden = gates(xt, weight_input, bias_input), gates(h, weight_hidden, bias_hidden)
        z, r = (sigmoid(given[gate] + hidden[gate]) for gate in "zr")
        recalled = r * hidden["h"] if reset_after else gates(r * h, weight_hidden, bias_hidden)["h"]
        new, live = np.tanh(given["h"] + recalled), running(t, x, seq_length)
        h = np.where(live, z * h + (1 - z) * new, h)
        steps.append([h * live, h, z, r, new, hidden["h"]])
    return tuple(np.stack(steps, axis=1))
