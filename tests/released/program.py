"""A converter's program, as it was written against release 0.1. It prints what it got."""

import sys
from dataclasses import asdict
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef

import fusedsl


class Recorder:
    """A graph of one swish, which prints the edits that it is asked to make."""

    dialect = fusedsl.dialect("tensorflow")

    def __init__(self, nodes):
        self._nodes = nodes

    def nodes(self):
        return self._nodes

    def outputs(self):
        return [("y", 0)]

    def attributes(self, name):
        return {}

    def values(self, name):
        return (1.5,)

    def facts(self, tensor):
        known = {"x": fusedsl.Facts("float32", (None, 8)), "k": fusedsl.Facts("float32", ())}
        return known.get(tensor[0], fusedsl.Facts()) if tensor[1] == 0 else fusedsl.Facts()

    def rewrite(self, edits, order):
        for edit in edits:
            print(edit.removed, edit.outputs, edit.heir, list(order))
            for new in edit.added:
                print(new.name, new.op, new.inputs, new.attributes, new.after, new.outputs)
                print(repr(new.device), new.values, new.is_alias)
        nodes = {node.name: node for node in self._nodes}
        nodes |= {n.name: fusedsl.Node(n.name, n.op, n.inputs) for e in edits for n in e.added}
        return Recorder([nodes[name] for name in order])


def main(model):
    rules = fusedsl.load_rules(enable=["ScopeRpnProposalsPass"], disable=["GeluErf"])
    graph = GraphDef.FromString(Path(model).read_bytes())
    result = fusedsl.apply(rules, graph, outputs=["task_0/final_boxes"], runnable=True)
    print(type(result.model).__name__, result.nodes_before, result.nodes_after, result.skipped)
    print(
        [asdict(fusion) for fusion in fusedsl.find(rules, graph)] == [*map(asdict, result.fusions)]
    )
    print(result.fusions[0].attrs, result.fusions[0].inputs, result.fusions[0].outputs)

    nodes = [
        fusedsl.Node("x", "Placeholder"),
        fusedsl.Node("k", "Const"),
        fusedsl.Node("first", "NoOp"),
        fusedsl.Node("scaled", "Mul", (("x", 0), ("k", 0)), after=("first",)),
        fusedsl.Node("gate", "Sigmoid", (("scaled", 0),), (), "cpu"),
        fusedsl.Node("y", "Mul", (("x", 0), ("gate", 0))),
    ]
    print([node.op for node in fusedsl.apply(rules, Recorder(nodes)).model.nodes()])
    try:
        fusedsl.parse_rules("rule {", name="broken.fuse")
    except fusedsl.FuseError as error:
        print(str(error).split(": ")[0])


if __name__ == "__main__":
    main(sys.argv[1])
