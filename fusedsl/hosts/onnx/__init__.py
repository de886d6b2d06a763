"""ONNX models. Rules are checked against a generated table, so only models import onnx."""
