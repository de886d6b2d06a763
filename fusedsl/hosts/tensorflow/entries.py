"""The ways to run a TensorFlow model: its signatures, or else its graph's outputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from fusedsl.graph.flow import Context, Flow
from fusedsl.graph.order import postorder
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.view import View
from fusedsl.hosts.model import Entry
from fusedsl.hosts.tensorflow.metagraph import tensor_names
from fusedsl.hosts.tensorflow.references import parse_tensor

INIT_SIGNATURE = "__saved_model_init_op"
NOT_DATA = ("resource", "variant")
# Stateful ops that neither write anything nor wait for anything.
_HARMLESS = (
    *("Placeholder", "Variable", "VarHandleOp", "ReadVariableOp", "ResourceGather", "Random"),
    *("TruncatedNormal", "Multinomial", "TensorArray", "Stack", "Assert", "Ref", "HashTable"),
    *("LookupTableFind", "LookupTableSize", "PartitionedCall", "StatefulPartitionedCall"),
    *("While", "If", "Case", "Stateless", "CheckNumerics"),
)


def entries_of(meta: Any, view: View, named: Sequence[Tensor], part: int) -> Iterator[Entry]:
    signatures = {} if meta is None else dict(sorted(meta.signature_def.items()))
    signatures.pop(INIT_SIGNATURE, None)
    for name, signature in signatures.items():
        inputs, outputs = (
            {
                key if len(names) == 1 else text: parse_tensor(text)
                for key, info in sorted(infos.items())
                for names in [tensor_names(info)]
                for text in names
            }
            for infos in (signature.inputs, signature.outputs)
        )
        yield from _entry(name, inputs, outputs, view, part)
    tensors = [t for t in named if t[0] in view.nodes] or ([] if signatures else _ends(view))
    yield from _entry("", {}, {view.tensor_name(t): t for t in tensors}, view, part)


def _entry(
    name: str, keyed: dict[str, Tensor], outputs: dict[str, Tensor], view: View, part: int
) -> Iterator[Entry]:
    outputs = {k: t for k, t in outputs.items() if t[0] in view.nodes and _is_data(t, view)}
    keyed = {key: tensor for key, tensor in keyed.items() if tensor[0] in view.nodes}
    fed = {node for node, _ in keyed.values()}

    def needs(name: str) -> list[str]:
        node = view.nodes[name]
        return [] if name in fed else [*(t[0] for t in node.inputs if t), *node.after]

    upstream = set(postorder((node for node, _ in outputs.values()), needs))
    placeholders = [
        (n, 0) for n in sorted(upstream) if view.nodes[n].op in ("Placeholder", "PlaceholderV2")
    ]
    required = [t for t in (*keyed.values(), *placeholders) if t[0] in upstream]
    feedable = [(n.name, 0) for n in view.nodes.values() if n.op.startswith("Placeholder")]
    aliases = {}
    for tensor in (*feedable, *keyed.values()):
        text = view.tensor_name(tensor)
        aliases.update({text: text, text.removesuffix(":0"): text})
    for key, tensor in keyed.items():
        aliases.update(dict.fromkeys((key, f"{key}:0"), view.tensor_name(tensor)))
    if outputs:
        inputs = {view.tensor_name(tensor): view.facts(tensor) for tensor in required}
        yield Entry(
            name, inputs, aliases, {k: view.tensor_name(t) for k, t in outputs.items()}, part
        )


def _is_data(tensor: Tensor, view: View) -> bool:
    has_port = tensor[1] < view.result_count(view.nodes[tensor[0]])
    return has_port and view.dtype(tensor) not in NOT_DATA


def _ends(view: View) -> list[Tensor]:
    """What nothing reads, leaving out whatever trains, saves, or exists only on a branch."""
    flow = Flow(view)
    risky: set[str] = set()
    for name in flow.of_node:
        node = view.nodes[name]
        harmless = view.schemas[node.op].pure or node.op.startswith(_HARMLESS)
        if not harmless or not risky.isdisjoint(view.needs(node)):
            risky.add(name)

    def is_end(name: str) -> bool:
        return view.is_sink(name) and name not in risky and bool(view.nodes[name].inputs)

    ends = [
        (n, p) for n in view.nodes if is_end(n) for p in range(view.result_count(view.nodes[n]))
    ]
    return [tensor for tensor in ends if flow.of_tensor(tensor) == Context()]
