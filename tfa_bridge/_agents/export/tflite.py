"""A policy as a TFLite file of built-in ops, which TensorFlow converts and LiteRT runs."""

from __future__ import annotations

import re

import numpy as np

import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from .comparison import Runner
from .file_format import FileFormat, first_line
from .server import FORMAT_VERSION, Model


class TFLite(FileFormat):
    """The format of the suffix .tflite."""

    name = "TFLite"

    def __init__(self) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:  # LiteRT has no build for some systems, and TensorFlow has a copy
            Interpreter = tf.lite.Interpreter
        self._interpreter = Interpreter

    def convert(self, model: Model) -> bytes:
        converter = tf.lite.TFLiteConverter.from_concrete_functions([model.signature], model.module)
        file = flatbuffer_utils.convert_bytearray_to_object(converter.convert())
        entry, version = schema.MetadataT(), schema.BufferT()
        entry.name, entry.buffer = "format_version", len(file.buffers)
        version.data = np.frombuffer(str(FORMAT_VERSION).encode(), np.uint8)
        file.metadata.append(entry)
        file.buffers.append(version)
        return bytes(flatbuffer_utils.convert_object_to_bytearray(file))

    def load(self, content: bytes) -> Runner:
        run = self._interpreter(model_content=content).get_signature_runner()
        return lambda inputs: run(**inputs)

    def cause(self, error: Exception) -> str:
        text = str(error)
        # It lists an op as tf.Abs(tensor<?x2xf64>) -> ..., or says which input one cannot take.
        calls = re.findall(r"^\s*tf\.(\w+)\(.*?([a-z]+\d+)>\) ->", text, re.MULTILINE)
        calls += re.findall(r"'tfl\.(\w+)' op .* got '.*?([a-z]+\d+)>'", text)
        named = sorted({f"{op} on {dtype.lstrip('x')}" for op, dtype in calls})
        return f"it has no built-in op {', '.join(named)}" if named else first_line(error)
