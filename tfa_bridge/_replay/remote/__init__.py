"""The backend that speaks gRPC to a real Reverb server. It needs no TensorFlow."""

from .client import connect

__all__ = ["connect"]
