"""Models in formats that other runtimes read."""

from jaxboost.export.onnx import to_onnx

__all__ = ["to_onnx"]
