"""Running a model in ONNX Runtime, with its optimisations off."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx import helper

from fusedsl.errors import FuseError
from fusedsl.hosts.model import Entry, Observed, RunFailed, Site
from fusedsl.hosts.onnx.attributes import value_facts
from fusedsl.hosts.onnx.model import OnnxModel
from fusedsl.hosts.onnx.structure import bodies

_RANDOM = ("Random", "Bernoulli", "Multinomial")


class OnnxRunner:
    def __init__(self, proto: Any, path: Path | None) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise FuseError(
                "verifying a model needs ONNX Runtime: pip install onnxruntime"
            ) from None
        self._runtime, self._model = onnxruntime, OnnxModel(proto, path)

    def entries(self, outputs: Sequence[str]) -> Sequence[Entry]:
        graph = self._model.proto.graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {info.name: value_facts(info) for info in graph.input if info.name not in weights}
        names = [info.name for info in graph.input]
        aliases = {key: name for name in names for key in (f"{name}:0", name.removesuffix(":0"))}
        aliases.update(zip(names, names, strict=True))
        tensors = [info.name for info in graph.output if info.type.HasField("tensor_type")]
        fetches = {name: name for name in (*tensors, *outputs)}
        return [Entry("", inputs, aliases, fetches)] if fetches else []

    def run(self, entry: Entry, feeds: Mapping[str, Any], watch: Iterable[Site]) -> Observed:
        """A subgraph's values cannot be fetched, so only the main graph's are watched."""
        model = self._model.copy()
        wanted = {name for label, name in watch if label is None}
        nodes = model.read({}).bodies[0].sorted_nodes()
        watched = [value.name for node in nodes for value in node.results if value.name in wanted]
        graph, names = model.proto.graph, list(dict.fromkeys([*entry.fetches, *watched]))
        present = {info.name for info in graph.output}
        for name in (name for name in names if name not in present):
            graph.output.add(name=name)
        for node in (node for body in bodies(graph, *model.proto.functions) for node in body.node):
            if node.op_type.startswith(_RANDOM) and all(a.name != "seed" for a in node.attribute):
                seed = zlib.crc32("".join(node.output).encode()) % 10**6
                node.attribute.append(helper.make_attribute("seed", float(seed)))

        options = self._runtime.SessionOptions()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        if model.path:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(model.path.parent.absolute()))
        try:
            data = model.proto.SerializeToString()
            session = self._runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
            values = dict(zip(names, session.run(names, dict(feeds)), strict=True))
        except Exception as error:  # its errors have no common base
            raise RunFailed(re.sub(r"^.* : ", "", " ".join(str(error).split()))[:300]) from None
        return Observed(
            {n: values[n] for n in entry.fetches}, {(None, n): [values[n]] for n in watched}
        )
