"""Models keep their fusions after TensorFlow's graph optimiser has respelt them."""

from collections import Counter

import pytest

import fusedsl
from tests.models import export
from tests.support import graphs
from tests.support.checks import optimised
from tests.support.data import Sample, sample, shipped

MODELS = [
    *(f"rpn/{name}" for name in ("detector_tf1_5", "detector_tf2", "unfiltered_tf1_15")),
    *(f"zoo/{name}_tf2" for name in ("hf_bert_fusedln_erf", "keras3_transformer")),
    *(
        f"zoo/{name}_tf1_15"
        for name in ("style", "ssd", "dynamic_rnn_gru", "bidirectional_rnn_lstm")
    ),
]


def check(case, only):
    before = Counter(each.op for each in fusedsl.apply(shipped(), case.graph).fusions)
    outputs = list(case.results)
    result = fusedsl.apply(shipped(), optimised(case, only), outputs=outputs, runnable=True)
    assert before and Counter(each.op for each in result.fusions) == before
    graphs.assert_close(graphs.run(result.model, case.feeds, outputs), case.results)


@pytest.mark.parametrize("only", [["constfold"], []], ids=["constfold", "defaults"])
@pytest.mark.parametrize("name", MODELS)
def test_models(name, only):
    check(sample(name), only)


@pytest.mark.parametrize(
    ("name", "build"),
    [(name, build) for name, build in export.cases() if not name.startswith("none")],
    ids=lambda value: str(value)[:50].split()[0],
)
def test_exports_with_static_shapes_too(name, build):
    check(Sample(*export.freeze(build)), [])
