"""Stacks of Keras's recurrent layers, exported in each of the ways that people do it."""

from importlib import import_module

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

SHAPES = {"static": (3, 5, 4), "any_batch": (None, 5, 4), "any_length": (None, None, 4)}
SEQUENCES = {"return_sequences": True}


def _with_first_states(layers, layer, x):
    count = 2 if layer is layers.LSTM else 1
    first = [layers.Dense(6)(layers.GlobalAveragePooling1D()(x)) for _ in range(count)]
    return layer(6, **SEQUENCES)(x, initial_state=first)


def _encoder_and_decoder(layers, layer, x):
    _, *states = layer(6, return_state=True)(x)
    return layer(6, **SEQUENCES)(x, initial_state=states)


def _cell_of(layers, layer):
    return layers.LSTMCell if layer is layers.LSTM else layers.GRUCell


def _one(**options):
    return lambda layers, layer, x: layer(6, **options)(x)


# For each stack of layers: the number of loops that must fuse, and how it is built.
STACKS = {
    "last": (1, _one()),
    "sequence": (1, _one(**SEQUENCES)),
    "states": (1, _one(return_state=True)),
    "everything": (1, _one(return_state=True, **SEQUENCES)),
    "no_bias": (1, _one(use_bias=False, **SEQUENCES)),
    "backwards": (1, _one(go_backwards=True, **SEQUENCES)),
    "dropout_off": (1, _one(dropout=0.3, **SEQUENCES)),
    "recurrent_dropout_off": (1, _one(recurrent_dropout=0.3, **SEQUENCES)),
    "gate_by_gate": (1, _one(implementation=1, **SEQUENCES)),
    "gate_by_gate_no_bias": (1, _one(implementation=1, use_bias=False)),
    "half": (1, _one(dtype="mixed_float16", **SEQUENCES)),
    "one_unit": (1, lambda layers, layer, x: layer(1)(x)),
    "large": (1, lambda layers, layer, x: layer(64)(layers.Dense(96)(x))),
    "first_states": (1, _with_first_states),
    "encoder_and_decoder": (2, _encoder_and_decoder),
    "cell": (1, lambda layers, layer, x: layers.RNN(_cell_of(layers, layer)(6))(x)),
    "convolved": (1, lambda layers, layer, x: layer(6)(layers.Conv1D(3, 2)(x))),
    "stacked": (2, lambda layers, layer, x: layer(3)(layer(6, **SEQUENCES)(x))),
    "repeated": (2, lambda layers, layer, x: layer(3)(layers.RepeatVector(2)(layer(6)(x)))),
    "both_ways": (2, lambda layers, layer, x: layers.Bidirectional(layer(6, **SEQUENCES))(x)),
    "both_ways_last": (2, lambda layers, layer, x: layers.Bidirectional(layer(6), "sum")(x)),
    "relu": (0, _one(activation="relu", **SEQUENCES)),
    "hard_gates": (0, _one(recurrent_activation="hard_sigmoid")),
    "masked": (0, lambda layers, layer, x: layer(6, **SEQUENCES)(layers.Masking()(x))),
    "masked_last": (0, lambda layers, layer, x: layer(6)(layers.Masking()(x))),
    "training": (0, lambda layers, layer, x: layer(6, recurrent_dropout=0.3)(x, training=True)),
    "two_cells": (
        0,
        lambda layers, layer, x: layers.RNN([_cell_of(layers, layer)(n) for n in (6, 3)])(x),
    ),
    "unrolled": (0, _one(unroll=True, **SEQUENCES)),
}


def model_of(package, kind, stack, shape):
    """`package` is `keras` or `tf_keras`, and `kind` is `LSTM`, `GRU` or `GRU_reset_before`."""
    keras = import_module(package)

    def reset_before(*arguments, **options):
        return keras.layers.GRU(*arguments, reset_after=False, **options)

    layer = reset_before if kind == "GRU_reset_before" else getattr(keras.layers, kind)
    batch, *sizes = SHAPES[shape]
    x = keras.Input(sizes, batch_size=batch)
    model = keras.Model(x, STACKS[stack][1](keras.layers, layer, x))
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.4, each.shape) for each in model.get_weights()])
    return model


def _function(model):
    signature = [tf.TensorSpec(model.input_shape, name="x")]
    return tf.function(lambda x: tf.nest.flatten(model(x)), signature, autograph=False)


def example(model):
    """Its last sequence ends early, for the sake of masks."""
    sizes = [size or 3 for size in model.input_shape]
    x = np.random.default_rng(1).normal(0, 1.5, sizes).astype("float32")
    x[-1, -1] = 0
    return x


def frozen(model, *, lowered):
    """The graph's bytes, and its feeds and results keyed `in:NAME` and `out:NAME`."""
    function = convert_variables_to_constants_v2(
        _function(model).get_concrete_function(), lower_control_flow=lowered
    )
    x = example(model)
    results = zip(function.outputs, tf.nest.flatten(model(x)), strict=True)
    record = {"in:x:0": x} | {f"out:{tensor.name}": np.asarray(y) for tensor, y in results}
    return function.graph.as_graph_def().SerializeToString(), record


def save(model, folder):
    if "tf_keras" in type(model).__module__:
        model.save(folder)
    else:
        model.export(folder, verbose=False)
