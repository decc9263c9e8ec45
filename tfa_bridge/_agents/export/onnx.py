"""A policy as an ONNX file, which tf2onnx converts and ONNX Runtime runs."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ..tensor_ops import Float64Ops
from .comparison import Arrays, Runner
from .file_format import FileFormat, first_line, silence
from .server import FORMAT_VERSION, STATE, Model

if TYPE_CHECKING:
    from tf2onnx.graph import Graph, Node

_OPSET = 17
_INT64 = 7  # onnx.TensorProto.INT64
_NEXT = "next_"  # an output cannot have the name of an input


class Onnx(FileFormat):
    """The format of the suffix .onnx."""

    name, ops = "ONNX", Float64Ops

    def __init__(self) -> None:
        try:
            with silence():
                import onnxruntime
                import tf2onnx.convert
        except (ImportError, AttributeError) as error:  # onnx may not fit ml_dtypes
            raise ImportError(
                f"export_policy: an ONNX file needs tf2onnx and onnxruntime ({error}). Run: "
                'pip install "tfa_bridge[onnx]"'
            ) from error
        self._converter, self._runtime = tf2onnx.convert, onnxruntime

    def convert(self, model: Model) -> bytes:
        frozen = convert_variables_to_constants_v2(
            model.signature, lower_control_flow=False, aggressive_inlining=True
        )
        names = [tensor.op.name for tensor in frozen.inputs]
        names += [
            _NEXT * x.startswith(STATE) + x for x in sorted(model.signature.structured_outputs)
        ]
        inputs, outputs = ([x.name for x in each] for each in (frozen.inputs, frozen.outputs))
        proto, _ = self._converter.from_graph_def(
            frozen.graph.as_graph_def(add_shapes=True),
            "policy",
            inputs,
            outputs,
            _OPSET,
            custom_rewriter=[_rewrite_broadcast_args],
            tensors_to_rename=dict(zip(inputs + outputs, names, strict=True)),
        )
        for value in (*proto.graph.input, *proto.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        proto.metadata_props.add(key="format_version", value=str(FORMAT_VERSION))
        return bytes(proto.SerializeToString())

    def load(self, content: bytes) -> Runner:
        session = self._runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        names = [output.name.removeprefix(_NEXT) for output in session.get_outputs()]

        def run(inputs: Arrays) -> Arrays:
            return dict(zip(names, session.run(None, inputs), strict=True))

        return run

    def cause(self, error: Exception) -> str:
        unknown = re.search(r"No Op registered for (\w+)", str(error))
        return f"it has no op {unknown[1]}" if unknown else first_line(error)


def _rewrite_broadcast_args(graph: Graph, nodes: list[Node]) -> list[Node]:
    """Replaces an op that tf2onnx lacks, and that every distribution puts into a graph."""

    def make(kind: str, *inputs: str, **attributes: int) -> str:
        return str(graph.make_node(kind, list(inputs), attributes).output[0])

    for node in [node for node in nodes if node.type == "BroadcastArgs"]:
        first, second = (make("Cast", shape, to=_INT64) for shape in node.input)
        shape = make("Shape", make("Expand", make("ConstantOfShape", first), second))
        result = make("Cast", shape, to=graph.get_dtype(node.output[0]))
        graph.copy_shape(node.output[0], result)
        graph.replace_all_inputs(node.output[0], result)
        graph.remove_node(node.name)
    return list(graph.get_nodes())
