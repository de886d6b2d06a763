"""A converter with a graph class of its own, adapted so that .fuse rules can fuse it."""

from dataclasses import dataclass, field, replace

import fusedsl


@dataclass(frozen=True)
class Layer:
    op: str
    inputs: tuple = ()  # (layer name, port) pairs
    attributes: dict = field(default_factory=dict)
    types: tuple = ()  # (dtype, shape) for each output, where it is known
    data: tuple | None = None  # of a constant


@dataclass(frozen=True)
class Network:
    layers: dict
    results: tuple

    dialect = fusedsl.dialect("tensorflow")  # the layers use TensorFlow's op names

    def nodes(self):
        return [fusedsl.Node(name, layer.op, layer.inputs) for name, layer in self.layers.items()]

    def outputs(self):
        return self.results

    def attributes(self, name):
        return self.layers[name].attributes

    def values(self, name):
        return self.layers[name].data

    def facts(self, tensor):
        name, port = tensor
        types = self.layers[name].types
        return fusedsl.Facts(*types[port]) if port < len(types) else fusedsl.Facts()

    def rewrite(self, edits, order):
        new = {
            node.name: Layer(node.op, node.inputs, dict(node.attributes), node.outputs, node.values)
            for edit in edits
            for node in edit.added
        }
        return replace(self, layers={name: new.get(name) or self.layers[name] for name in order})


network = Network(
    {
        "x": Layer("Placeholder", types=[("float32", (None, 8))]),
        "beta": Layer("Const", types=[("float32", ())], data=(1.702,)),
        "hidden": Layer("Relu", (("x", 0),)),
        "scaled": Layer("Mul", (("hidden", 0), ("beta", 0))),
        "gate": Layer("Sigmoid", (("scaled", 0),)),
        "y": Layer("Mul", (("gate", 0), ("hidden", 0))),
    },
    results=(("y", 0),),
)

if __name__ == "__main__":
    fusedsl.check_graph(network)
    result = fusedsl.apply(fusedsl.load_rules(), network)
    for name, layer in result.model.layers.items():
        print(name, "=", layer.op, [source for source, _ in layer.inputs])
    print(result.fusions[0].attrs)
