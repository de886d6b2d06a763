"""The graph that the engine owns: values, nodes and bodies, whatever file they came from."""
