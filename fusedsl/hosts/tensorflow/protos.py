"""TensorFlow's message classes."""

from pathlib import Path

from fusedsl.hosts.pools import Messages

message = Messages(Path(__file__).with_name("descriptors.binpb"), "tensorflow")
