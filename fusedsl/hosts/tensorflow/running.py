"""Running a model in TensorFlow, and watching tensors wherever they are."""

import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fusedsl.graph.order import fresh_name
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.view import View
from fusedsl.hosts.model import Entry, Observed, RunFailed, Site
from fusedsl.hosts.tensorflow import metagraph
from fusedsl.hosts.tensorflow.attributes import write_attribute
from fusedsl.hosts.tensorflow.dialect import tensorflow_dialect
from fusedsl.hosts.tensorflow.entries import INIT_SIGNATURE, NOT_DATA, entries_of
from fusedsl.hosts.tensorflow.function_graph import FunctionGraph
from fusedsl.hosts.tensorflow.graph import NodeGraph
from fusedsl.hosts.tensorflow.library import import_tensorflow
from fusedsl.hosts.tensorflow.model import Part, TensorFlowModel
from fusedsl.hosts.tensorflow.references import parse_tensor


class TensorFlowRunner:
    def __init__(self, model: TensorFlowModel) -> None:
        self._tf = import_tensorflow("verifying a model")
        self._model = model
        model.finish()

    def entries(self, outputs: Sequence[str]) -> Sequence[Entry]:
        self._model.graphs({})
        parts, named = enumerate(self._model.parts), [*map(self._model.resolve, outputs)]
        return [e for i, part in parts for e in entries_of(part.meta, View(part.main), named, i)]

    def run(self, entry: Entry, feeds: Mapping[str, Any], watch: Iterable[Site]) -> Observed:
        tf, model = self._tf, self._model.copy()
        model.graphs({})
        part = model.parts[entry.part]
        seen: dict[Site, list[Any]] = {}
        callbacks = tf.Graph()  # keeps the taps' Python functions registered
        ends = []
        for label, graph in part.graphs:
            view = View(graph)
            position = {name: index for index, name in enumerate(view.sorted_names())}
            here = {parse_tensor(name): (at, name) for at, name in watch if at == label}
            for tensor in sorted(
                (t for t in here if t[0] in position), key=lambda t: position[t[0]]
            ):
                dtype = view.dtype(tensor)
                if dtype and dtype not in NOT_DATA:
                    token = _register(tf, callbacks, seen.setdefault(here[tensor], []))
                    ends.append(_tap(graph, view, tensor, dtype, token, entry))
        _make_repeatable(part.graph_def)
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        # The graphs are compared as they are written, not as an optimiser would leave them.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        try:
            with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
                data = part.graph_def.SerializeToString()
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
                self._initialise(session, part)
                for values in seen.values():
                    values.clear()
                outputs, _ = session.run([dict(entry.fetches), [*filter(None, ends)]], dict(feeds))
        except (tf.errors.OpError, ValueError, TypeError, KeyError) as error:
            raise RunFailed(_gist(getattr(error, "message", None) or str(error))) from None
        return Observed(outputs, seen)

    def _initialise(self, session: Any, part: Part) -> None:
        meta, path, folder = part.meta, self._model.path, self._model.folder
        checkpoint = folder / "variables" / "variables" if folder else path and path.with_suffix("")
        has_saver = meta is not None and meta.saver_def.restore_op_name
        if has_saver and os.path.exists(f"{checkpoint}.index"):
            saver = meta.saver_def
            session.run(saver.restore_op_name, {saver.filename_tensor_name: str(checkpoint)})
        else:
            # With no checkpoint, initial values serve as well: both graphs get the same.
            for name, node in part.main.by_name.items():
                variable = node.op in ("Assign", "AssignVariableOp") and node.inputs[0]
                if variable and name == f"{variable[0]}/Assign":
                    session.run(name)
        if meta is None or folder is None:
            return
        assets = {
            a.tensor_info.name: str(folder / "assets" / a.filename) for a in metagraph.assets(meta)
        }
        keys = ("saved_model_main_op", "legacy_init_op")
        steps = [
            n
            for k in keys
            if k in meta.collection_def
            for n in meta.collection_def[k].node_list.value
        ]
        if INIT_SIGNATURE in meta.signature_def:
            steps = [info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
        session.run(steps[:1], assets)


def _register(tf: Any, graph: Any, values: list[Any]) -> bytes:
    """The token by which a PyFunc node appends its input to `values`."""
    import numpy as np

    with graph.as_default():
        op = tf.numpy_function(lambda value: values.append(np.array(value)), [0.0], [])
    return bytes(op.get_attr("token"))


def _tap(
    graph: NodeGraph, view: View, tensor: Tensor, dtype: str, token: bytes, entry: Entry
) -> str:
    """Add a node that reports `tensor`, which works even where nothing can be fetched.

    Its node's readers wait for the tap. Returns the tap's name if it must be run by name instead.
    """
    name = fresh_name(f"{tensor[0]}/tap_{tensor[1]}", set(view.nodes))
    tap = graph.field.add(name=name, op="PyFunc", input=[graph.reference(tensor)])
    tap.attr["token"].s = token
    write_attribute(tap.attr["Tin"], [dtype], "dtypes")
    write_attribute(tap.attr["Tout"], [], "dtypes")
    for reader in {reader.name for reader in view.readers[tensor[0]]}:
        graph.definitions[reader].input.append(f"^{name}")
    if isinstance(graph, FunctionGraph):
        graph.function.signature.is_stateful = True
        graph.function.signature.control_output.append(name)
        graph.function.control_ret[name] = name
        return ""
    return name if any(parse_tensor(t)[0] == tensor[0] for t in entry.fetches.values()) else ""


def _make_repeatable(graph_def: Any) -> None:
    """Seed the random ops, and drop the placement and compilation that this machine may lack."""
    functions = graph_def.library.function
    for node in (*graph_def.node, *(node for function in functions for node in function.node_def)):
        node.ClearField("device")
        schema = tensorflow_dialect().schema(node.op)
        if schema and "seed2" in schema.attributes and not node.attr["seed"].i:
            node.attr["seed"].i, node.attr["seed2"].i = 1, zlib.crc32(node.name.encode())
        node.attr.pop("_XlaMustCompile", None)
    for function in functions:
        function.attr.pop("_XlaMustCompile", None)


def _gist(message: str) -> str:
    """TensorFlow's cause, without its stack traces."""
    text = re.split(r"Original stack trace|\n\s*\[\[", message)[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return " ".join(lines[-1:] if "Detected at node" in text else lines)[:300]
