"""Keras's recurrent layers, against the results that Keras itself gives."""

from collections import Counter
from itertools import cycle, product

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import fusedsl
from tests.models import recurrent
from tests.support import graphs
from tests.support.checks import assert_fuses, optimised, wrongly_fused
from tests.support.data import Sample, shipped

PACKAGES = ["keras", "tf_keras"]
OPS = {"LSTM": "DynamicRNN", "GRU": "DynamicGRUV2", "GRU_reset_before": "DynamicGRUV2"}
# Keras 3 cannot freeze the state of its random numbers.
UNFROZEN = {"recurrent_dropout_off", "training", "dropout_off"}


def frozen(package, kind, stack, shape="any_length", lowered=False):
    model = recurrent.model_of(package, kind, stack, shape)
    return Sample(*recurrent.frozen(model, lowered=lowered))


def spread_cases():
    """Each stack once, and with it every pairing of the other choices."""
    choices = cycle(product(recurrent.SHAPES, OPS, [False, True], PACKAGES))
    for stack, (count, _) in recurrent.STACKS.items():
        for _ in range(4):
            next(choices)
        shape, kind, lowered, package = next(choices)
        if count:
            yield "tf_keras" if stack in UNFROZEN else package, kind, stack, shape, lowered


@pytest.mark.parametrize(("package", "kind", "stack", "shape", "lowered"), list(spread_cases()))
def test_frozen_stacks(package, kind, stack, shape, lowered):
    case = frozen(package, kind, stack, shape, lowered)
    fused = assert_fuses(case, {OPS[kind]: recurrent.STACKS[stack][0]}).model
    assert not {"While", "StatelessWhile", "LoopCond", "Enter"} & {n.op for n in fused.node}
    if not lowered:
        assert list(fused.library.function) == []


@pytest.mark.parametrize("package", PACKAGES)
def test_an_unrolled_lstm(package):
    assert_fuses(frozen(package, "LSTM", "unrolled", "static"), {"BasicLSTMCell": 5})


@pytest.mark.parametrize(("package", "kind"), [("keras", "LSTM"), ("tf_keras", "GRU")])
def test_a_saved_model_keeps_its_variables(package, kind, tmp_path, cli):
    model = recurrent.model_of(package, kind, "sequence", "any_length")
    recurrent.save(model, tmp_path / "m")
    words = ("--enable", "DynamicRNN,DynamicGRU", "--runnable", "--verify", "-o", tmp_path / "out")
    status, out, _ = cli("apply", tmp_path / "m", *words)
    # No signature runs tf_keras's further traces of the layer.
    assert (status, ("Verified" if package == "keras" else "Partly verified") in out) == (0, True)

    loaded, x = tf.saved_model.load(str(tmp_path / "out")), recurrent.example(model)
    for variable in (*model.trainable_variables, *loaded.trainable_variables):
        variable.assign(variable * 0.5)
    (y,) = loaded.signatures["serving_default"](tf.constant(x)).values()
    np.testing.assert_allclose(y, model(x), atol=1e-5)


@pytest.mark.parametrize(
    ("package", "stack", "lowered", "culprit"),
    [
        ("keras", "relu", False, "Relu"),
        ("tf_keras", "relu", True, "Relu"),
        ("keras", "masked", True, "Select"),
        ("tf_keras", "masked", False, "Select"),
        ("tf_keras", "training", False, "dropout"),
    ],
)
def test_other_cells_are_left_and_explained(package, stack, lowered, culprit, tmp_path, cli):
    case = frozen(package, "LSTM", stack, lowered=lowered)
    assert fusedsl.find(shipped(), case.graph) == []
    (tmp_path / "m.pb").write_bytes(case.data)
    assert culprit in cli("explain", tmp_path / "m.pb", "--rule", "DynamicRNN")[1]


def test_verify_compares_the_loops_own_outputs():
    graph = frozen("keras", "LSTM", "everything").graph
    result = fusedsl.apply(shipped(), graph, verify=True)
    (fusion,) = result.fusions
    compared = {check.tensor for check in result.checks if check.node and check.error is not None}
    assert compared == set(fusion.outputs)
    assert len(compared) == 3


def test_the_optimisers_spelling():
    case = frozen("tf_keras", "GRU", "both_ways", "any_batch")
    result = fusedsl.apply(shipped(), optimised(case), outputs=list(case.results), runnable=True)
    assert Counter(fusion.op for fusion in result.fusions) == {"DynamicGRUV2": 2}
    graphs.assert_close(graphs.run(result.model, case.feeds, case.results), case.results)


@pytest.mark.parametrize(("package", "kind"), [("keras", "LSTM"), ("tf_keras", "GRU")])
def test_no_mutant_of_a_while_is_fused_wrongly(package, kind):
    case = frozen(package, kind, "everything")
    (fusion,) = fusedsl.find(shipped(), case.graph)
    rules = shipped(fusion.rule)
    wrong, tried, fused = wrongly_fused(rules, case.graph, case.feeds, fusion)
    assert tried > 50 > fused > 0
    assert wrong == []


def test_functions_that_an_object_graph_names_stay(tmp_path):
    recurrent.save(recurrent.model_of("keras", "GRU", "last", "static"), tmp_path)
    saved = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    before, (meta,) = saved.meta_graphs[0], fusedsl.apply(shipped(), saved).model.meta_graphs
    old, new = ({f.signature.name for f in m.graph_def.library.function} for m in (before, meta))
    assert set(meta.object_graph_def.concrete_functions) <= new
    assert old - new == {name for name in old if "while" in name} != set()
