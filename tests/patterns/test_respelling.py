"""Random spellings of the general rules' maths must fuse. Ones that are nearly right must not go wrong."""

import math
import random
from collections import Counter

import numpy as np
import pytest

import fusedsl
from tests.support import graphs
from tests.support.data import SCALE, shipped
from tests.support.tracing import TRACERS, Tensor

SEEDS = 40 * SCALE
SLIPS = ["swapped axis", "widening number", "integer division", "narrowing cast", "shuffle"]


class Speller:
    """Writes arithmetic in any way that means the same. A `slip` is made once, at a random place."""

    def __init__(self, tracer, seed, slip=None):
        self.t, self.dice = tracer(), random.Random(seed)
        self.slip, self.has_slipped = slip, False
        self.noise = np.random.default_rng(seed)

    def slips(self, kind, chance=0.4):
        is_now = kind == self.slip and not self.has_slipped and self.dice.random() < chance
        self.has_slipped |= is_now
        return is_now

    def data(self, *shape, open_axes=0):
        sizes = [f"n{i}" if i < open_axes else size for i, size in enumerate(shape)]
        return self.t.input(self.noise.normal(1, 2, shape).astype("float32"), sizes)

    def weight(self, *shape):
        return self.t.constant(self.noise.normal(1, 1, shape).astype("float32"))

    def number(self, value, beside):
        t, rank = self.t, len(beside.shape)
        if self.slips("widening number"):
            return t.constant(np.full([1] * (rank + 1), value, "float32"))
        if self.slips("integer division"):
            parts = (t.constant(np.array(each, "int32")) for each in (round(value * 10), 10))
            return t.cast(t.binary("Div", *parts), "float32")
        if self.slips("narrowing cast", 0.2):
            return t.cast(t.cast(t.constant(np.array(value, "float32")), "int32"), "float32")
        kind = self.dice.choice(["plain", "plain", "cast", "padded", "computed"])
        if kind == "cast":
            return t.cast(t.constant(np.array(value, "float64")), "float32")
        if kind == "computed":
            return t.binary("Div", t.constant(np.array(value * 4, "float32")), 4.0)
        return t.constant(
            np.full([1] * self.dice.randint(0, rank) * (kind == "padded"), value, "float32")
        )

    def passed(self, x):
        """`x`, perhaps behind a no-op."""
        t, rank = self.t, len(x.shape)
        if self.slips("narrowing cast", 0.15):
            return t.cast(t.cast(x, self.dice.choice(["float16", "int32"])), "float32")
        if rank > 1 and self.slips("shuffle", 0.2):
            return t.reshape(t.transpose(x, range(rank)[::-1]), t.shape(x))
        kind = self.dice.randrange(16)
        if kind == 0:
            return t.cast(x, "float32")
        if kind == 1:
            return t.reshape(x, t.shape(x))
        if kind == 2:
            return t.binary("Mul", 1.0, x)
        if kind == 3:
            return t.squeeze(t.unsqueeze(x, 0), 0)
        if kind == 4:
            order = self.dice.sample(range(rank), rank)
            return t.transpose(t.transpose(x, order), np.argsort(order).tolist())
        return x

    def joined(self, op, *parts):
        """A product or a sum of tensors and numbers, in any order and grouping."""
        tensors = [each for each in parts if isinstance(each, Tensor)]
        self.dice.shuffle(tensors)
        for value in (each for each in parts if not isinstance(each, Tensor)):
            place = self.dice.randrange(len(tensors))
            x = tensors[place]
            if self.dice.random() < 0.4:
                other, inverse = ("Div", 1 / value) if op == "Mul" else ("Sub", -value)
                tensors[place] = self.passed(self.t.binary(other, x, self.number(inverse, x)))
            else:
                pair = [x, self.number(value, x)][:: self.dice.choice([1, -1])]
                tensors[place] = self.passed(self.t.binary(op, *pair))
        while tensors[1:]:
            place = self.dice.randrange(len(tensors) - 1)
            tensors[place : place + 2] = [
                self.passed(self.t.binary(op, *tensors[place : place + 2]))
            ]
        return tensors[0]

    def unary(self, op, x):
        return self.passed(self.t.unary(op, x))

    def power(self, x, exponent):
        return self.passed(self.t.binary("Pow", x, self.number(exponent, x)))

    def square(self, x):
        return self.power(x, 2.0) if self.dice.random() < 0.5 else self.joined("Mul", x, x)

    def mean(self, x):
        t, rank = self.t, len(x.shape)
        axis = rank - 2 if self.slips("swapped axis", 0.6) else rank - 1
        axes = self.dice.choice([[axis], [axis - rank], t.range(axis, axis + 1)])
        kind = self.dice.choice(["kept", "kept", "dropped", "sum"])
        if kind == "sum":
            count = self.dice.choice([float(x.shape[-1]), t.cast(t.length(x, -1), "float32")])
            return t.binary("Div", t.reduce("Sum", x, axes, keep=True), count)
        mean = t.reduce("Mean", x, axes, keep=kind == "kept")
        return self.passed(mean if kind == "kept" else t.unsqueeze(mean, -1))

    def over_root(self, x, variance, gamma):
        kind = self.dice.choice(["power", "reciprocal", "one over", "divide", "divide gamma"])
        if kind == "power":
            return self.joined("Mul", x, self.power(variance, -0.5), gamma)
        root = (
            self.unary("Sqrt", variance) if self.dice.random() < 0.7 else self.power(variance, 0.5)
        )
        if kind == "reciprocal":
            return self.joined("Mul", x, self.unary("Reciprocal", root), gamma)
        if kind == "one over":
            return self.joined("Mul", x, self.t.binary("Div", self.number(1.0, root), root), gamma)
        first, second = (x, gamma) if kind == "divide" else (gamma, x)
        return self.joined("Mul", self.t.binary("Div", first, root), second)


def gelu_erf(s, x):
    erf = s.unary("Erf", s.joined("Mul", x, math.sqrt(0.5)))
    if s.dice.random() < 0.3:
        return s.joined("Mul", x, s.joined("Add", s.joined("Mul", erf, 0.5), 0.5))
    return s.joined("Mul", 0.5, x, s.joined("Add", 1.0, erf))


def gelu_tanh(s, x):
    cube = s.dice.choice([lambda: [s.power(x, 3.0)], lambda: [x, x, x], lambda: [x, s.square(x)]])()
    inner = s.joined(
        "Mul", math.sqrt(2 / math.pi), s.joined("Add", x, s.joined("Mul", 0.044715, *cube))
    )
    return s.joined("Mul", 0.5, x, s.joined("Add", 1.0, s.unary("Tanh", inner)))


def layer_norm(s, x):
    centred = s.passed(s.t.binary("Sub", x, s.mean(x)))
    variance = s.joined("Add", s.mean(s.square(centred)), 0.3)
    return s.joined("Add", s.over_root(centred, variance, s.weight(4)), s.weight(4))


def rms_norm(s, x):
    return s.over_root(x, s.joined("Add", s.mean(s.square(x)), 0.3), s.weight(4))


FUSED = {
    "onnx": {
        gelu_erf: "Gelu",
        gelu_tanh: "Gelu",
        layer_norm: "LayerNormalization",
        rms_norm: "RMSNormalization",
    },
    "tensorflow": {gelu_erf: "Gelu", gelu_tanh: "Gelu", layer_norm: "LayerNorm"},
}
CASES = [(tracer, maths) for tracer in TRACERS for maths in FUSED[tracer.dialect]]
RULES = fusedsl.RuleSet(tuple(rule for rule in shipped() if rule.network is None))


def fuse_and_compare(s, maths):
    """The ops that are fused, and those of the file that are left."""
    x = s.data(4, 4, 4, open_axes=s.dice.randint(0, 2))
    t, y = s.t, s.t.unary("Neg", maths(s, x))
    original = t.model([y])
    result = fusedsl.apply(RULES, original, runnable=True, outputs=[t.name(y)])
    if result.fusions:
        graphs.assert_close(t.run(result.model, [y]), t.run(original, [y]))
    return result


def operations_behind(result):
    graph = result.model
    if hasattr(graph, "graph"):
        return Counter(node.op_type for node in graph.graph.node)
    return Counter(node.op for node in graph.node)


@pytest.mark.parametrize(("tracer", "maths"), CASES)
def test_every_spelling_fuses(tracer, maths):
    for seed in range(SEEDS):
        result = fuse_and_compare(Speller(tracer, seed), maths)
        assert [fusion.op for fusion in result.fusions] == [FUSED[tracer.dialect][maths]], seed
        left = operations_behind(result)
        assert not left.keys() & {"Erf", "Tanh", "Sqrt", "Pow", "Mean", "ReduceMean"}, seed


@pytest.mark.parametrize(("tracer", "maths"), CASES)
def test_a_slip_is_not_fused_or_gives_the_same(tracer, maths):
    outcomes = Counter()
    for seed in range(SEEDS):
        speller = Speller(tracer, seed, SLIPS[seed % len(SLIPS)])
        result = fuse_and_compare(speller, maths)
        outcomes[speller.has_slipped, bool(result.fusions)] += 1
    assert outcomes[True, False] > SEEDS / 4
