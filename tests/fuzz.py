"""Damaged rules and models may raise FuseError, and nothing else.

Each target says how its input ended: "refused", "unchanged" or "fused".
The tests run these targets on a few seeded inputs. For a long run, with atheris installed:

    python -m tests.fuzz rules -max_total_time=600
    python -m tests.fuzz models -max_total_time=600
"""

import random
import re
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _material():
    from google.protobuf import text_format

    from fusedsl.hosts import registry
    from tests.support.data import MODELS, PATTERNS, read_cases, sample, sample_names

    cases = [
        c for p in (MODELS.parent / "rewriting/cases").glob("*.txt") for c in read_cases(p).values()
    ]
    texts = [p.read_text() for p in sorted(PATTERNS.rglob("*.fuse"))] + [c["rules"] for c in cases]
    models = [sample(name).data for name in sample_names() if name.startswith("tf1_15")]
    models += [(MODELS / "rpn/saved_model_tf2/saved_model.pb").read_bytes()]
    models += [path.read_bytes() for path in sorted(MODELS.glob("zoo/*.onnx"))]
    small = [registry.from_bytes(data, Path("m")).proto for data in models if len(data) < 2500]
    return texts, models + [text_format.MessageToBytes(proto) for proto in small]


def _damaged(pieces, chooser, fresh):
    for _ in range(chooser.randint(1, 3)):
        at, new = chooser.randrange(len(pieces)), chooser.choice([chooser.choice(pieces), fresh()])
        pieces[at : at + chooser.choice([0, 1, 1, 1, 3])] = chooser.choice([[new], [new], []])
    return pieces


def _fuse(rules, data):
    from fusedsl.engine import Options, fuse
    from fusedsl.hosts import registry

    model = registry.from_bytes(data, Path("fuzzed"))
    run = fuse(rules, model, Options(runnable=bool(len(data) % 2)))
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "out"))
    return "fused" if run.fusions else "unchanged"


def rules(data):
    """Raw text, or a real file with some of its tokens changed. What loads is also applied."""
    import fusedsl

    (texts, models), chooser = _material(), random.Random(data)
    text = data.decode(errors="replace")
    if len(data) % 4:
        tokens = re.findall(r'"[^"]*"|[\w.]+|\s+|.', re.sub("#.*", "", chooser.choice(texts)))
        odd = [
            "_",
            "[]",
            "-1",
            "0",
            "1e999",
            "true",
            '""',
            "float32",
            "x",
            "shape(x)",
            "(_ | 1)",
            "?",
        ]
        text = "".join(_damaged(tokens, chooser, lambda: chooser.choice(odd)))
    with suppress(fusedsl.FuseError):
        loaded = fusedsl.parse_rules(text)
        fitting = [model for model in models if len(model) < 20_000]
        outcomes = {_fuse(loaded, model) for model in chooser.sample(fitting, 12)}
        return "fused" if "fused" in outcomes else "unchanged"
    return "refused"


def models(data):
    """Raw bytes, or a real model with some of its bytes or fields changed."""
    import fusedsl
    from fusedsl.hosts import registry
    from tests.support.data import shipped

    chooser = random.Random(data)
    model = chooser.choice(_material()[1])
    if len(data) % 4 == 1:
        data = bytes(_damaged(list(model), chooser, lambda: chooser.randrange(256)))
    elif len(data) % 4:
        proto = registry.from_bytes(model, Path("m")).proto
        for _ in range(chooser.randint(1, 3)):
            _damage_field(proto, chooser)
        data = proto.SerializeToString()
    with suppress(fusedsl.FuseError):
        return _fuse(shipped(), data)
    return "refused"


def _damage_field(proto, chooser):
    spots, stack = [], [proto]
    for message in stack:
        for field, value in message.ListFields():
            items = (
                [*value.values()] if hasattr(value, "values") and hasattr(value, "keys") else value
            )
            items = items if hasattr(items, "append") else [items]
            stack += [item for item in items if hasattr(item, "ListFields")]
            spots.append((message, field.name, value))
    if not spots:
        return
    message, name, value = chooser.choice(spots)
    other = chooser.choice([v for _, n, v in spots if n == name])
    with suppress(TypeError, ValueError, AttributeError):
        if chooser.random() < 0.25:
            message.ClearField(name)
        elif hasattr(value, "append"):
            value.insert(chooser.randint(0, len(value)), chooser.choice(list(other)))
            value.pop(chooser.randrange(len(value))) if chooser.random() < 0.7 else None
        elif hasattr(value, "pop"):
            del value[chooser.choice(sorted(value))]
        else:
            setattr(message, name, chooser.choice([other, other, -1, 0, 2**31 - 1, 2**62]))


if __name__ == "__main__":
    import atheris

    sys.modules["tensorflow"] = None  # the readers are the subject
    with atheris.instrument_imports(include=["fusedsl"]):
        import fusedsl.engine  # noqa: F401
    target = globals()[sys.argv[1]]

    def try_input(data):
        target(data)  # atheris gives a meaning to what is returned

    atheris.Setup(sys.argv[:1] + sys.argv[2:], try_input)
    atheris.Fuzz()
