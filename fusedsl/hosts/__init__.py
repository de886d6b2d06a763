"""File formats and runtimes. Only these packages use protobuf, TensorFlow and ONNX."""
