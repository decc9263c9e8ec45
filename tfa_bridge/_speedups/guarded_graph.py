"""A copy of a traced function that XLA can compile without changing more than its rounding.

The copy is one straight line of ops, with its loops unrolled and one branch of each `tf.cond`. It
also works out whether the call is *ordinary*: each assert, NaN check and precondition holds, and
each branch is the one to take. A call that is not ordinary leaves every variable as it was, so the
caller can make it again on the plain graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import count

import numpy as np

import tensorflow as tf

from . import internals
from .internals import Tensors, called_graph, constant_value
from .preconditions import CannotCompile, preconditions

_MOST_OPS = 2000  # which compile in a second or two
_DTYPES = (tf.float32, tf.float64, tf.bool, tf.string)  # besides integers; strings are messages
_WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "ResourceApplyAdam")
# A loop's `TensorArray` is a dict while it is copied, so that a wrong index is a `KeyError`.
_LIST_OPS: dict[str, Callable[..., object]] = {
    "TensorListReserve": lambda shape, size: dict.fromkeys(range(_number(size))),
    "TensorListFromTensor": lambda tensor, shape: dict(enumerate(tf.unstack(tensor))),
    "TensorListGetItem": lambda items, index, shape: items[_number(index)],
}


def compiled(concrete: internals.Concrete) -> internals.FlatCall:
    """Returns a trace's call under XLA, which gives whether it was ordinary, then the outputs.

    Raises:
        CannotCompile: XLA might treat something in the graph differently from TensorFlow.
    """
    # XLA's own generator gives every process the same numbers on TensorFlow 2.15.
    generator = tf.random.Generator.from_non_deterministic_state()
    zero = tf.Variable(0, trainable=False)

    @tf.function(autograph=False, jit_compile=True)
    def guarded(*given: tf.Tensor) -> Tensors:
        copier = _Copier(generator, zero)
        outputs = copier.graph(concrete.graph, [*given, *concrete.captured_inputs])
        return [copier.finish(), *outputs]

    inputs = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    specs = [tf.TensorSpec.from_tensor(_checked(each)) for each in inputs]
    return internals.flat_caller(guarded.get_concrete_function(*specs))


def _number(tensor: tf.Tensor) -> int:
    if (value := constant_value(tensor)) is None:
        raise CannotCompile("one of its loops depends on its data")
    return int(value)


class _Copier:
    """Copies ops into the graph that is being built, and collects an ordinary call's conditions."""

    def __init__(self, generator: tf.random.Generator, zero: tf.Variable) -> None:
        self._generator, self._zero = generator, zero
        self._has_drawn, self._ops = False, count()
        self._conditions: list[tf.Tensor] = []
        self._written: dict[Hashable, tuple[tf.Tensor, tf.Tensor]] = {}  # handle, first value

    def graph(self, graph: tf.Graph, inputs: Tensors) -> Tensors:
        """Returns the outputs of a copy of the graph."""
        made: dict[str, Tensors] = {
            old.op.name: [new] for old, new in zip(graph.inputs, inputs, strict=True)
        }
        for op in graph.get_operations():
            if next(self._ops) > _MOST_OPS:
                raise CannotCompile(f"it runs more than {_MOST_OPS} ops")
            if op.name not in made:
                made[op.name] = self._op(op, [made[x.op.name][x.value_index] for x in op.inputs])
        return [made[output.op.name][output.value_index] for output in graph.outputs]

    def finish(self) -> tf.Tensor:
        """Returns whether the call is ordinary, and puts the variables back if it is not."""
        is_ordinary = tf.reduce_all([True, *map(tf.reduce_all, self._conditions)])
        for handle, before in reversed(self._written.values()):
            after = tf.raw_ops.ReadVariableOp(resource=handle, dtype=before.dtype)
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.where(is_ordinary, after, before))
        return is_ordinary

    def _op(self, op: tf.Operation, inputs: Tensors) -> Tensors:
        match op.type:
            case "Identity" | "IdentityN" | "NoOp":
                return inputs
            case "Assert":
                self._require(inputs[0])
                return []
            case "CheckNumerics" | "CheckNumericsV2":
                self._require(tf.math.is_finite(inputs[0]))
                return inputs
            case "PartitionedCall" | "StatefulPartitionedCall":
                return self.graph(called_graph(op, "f"), inputs)
            case "If" | "StatelessIf":
                return self.graph(self._branch(op, inputs[0]), inputs[1:])
            case "While" | "StatelessWhile":
                while _number(self.graph(called_graph(op, "cond"), inputs)[0]):
                    inputs = self.graph(called_graph(op, "body"), inputs)
                return inputs
            case "RandomUniform" | "RandomUniformInt":
                return [self._draw(op, *inputs)]
            case kind if kind in _LIST_OPS:
                return [_LIST_OPS[kind](*inputs)]
        return self._copy(op, inputs)

    def _copy(self, op: tf.Operation, inputs: Tensors) -> Tensors:
        attrs = {name: value for name, value in op.node_def.attr.items() if name[0] != "_"}
        if op.type in _WRITES:
            dtype = attrs["dtype" if "dtype" in attrs else "T"].type
            for handle in (each for each in inputs if each.dtype == tf.resource):
                before = _checked(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
                self._written.setdefault(handle.ref(), (handle, before))
        with tf.device(op.device):
            dtypes = [output.dtype for output in op.outputs]
            copy = tf.compat.v1.get_default_graph().create_op(op.type, inputs, dtypes, attrs=attrs)
        conditions = [] if op.type in _WRITES else preconditions(copy)
        if len(dtypes) == 1 and (value := constant_value(*copy.outputs)) is not None:
            return [tf.constant(value, *dtypes)]  # worked out by TensorFlow's own kernel
        self._require(*conditions)
        if op.type == "Cast" and inputs[0].dtype == tf.bool:
            # XLA makes a NaN times a mask 0, unless it cannot tell that this is a mask.
            return [copy.outputs[0] + tf.cast(self._zero, *dtypes)]
        return list(map(_checked, copy.outputs))

    def _branch(self, op: tf.Operation, condition: tf.Tensor) -> tf.Graph:
        """Expects the shorter branch, since the longer is a summary or a periodic update."""
        otherwise, then = called_graph(op, "else_branch"), called_graph(op, "then_branch")
        if (is_true := constant_value(condition)) is None:
            is_true = np.less(len(then.get_operations()), len(otherwise.get_operations()))
            self._require(tf.equal(condition, is_true))
        return then if is_true else otherwise

    def _draw(self, op: tf.Operation, shape: tf.Tensor, *bounds: tf.Tensor) -> tf.Tensor:
        if op.get_attr("seed") or op.get_attr("seed2"):  # only its own kernel has its sequence
            raise CannotCompile("it draws seeded random numbers")
        if bounds:
            self._require(bounds[0] < bounds[1])
        self._has_drawn = True
        return _checked(self._generator.uniform(shape, *bounds, dtype=op.outputs[0].dtype))

    def _require(self, *conditions: tf.Tensor) -> None:
        for condition in conditions:
            if np.all(constant_value(condition)):
                continue
            if self._has_drawn:  # the plain graph would draw again, which changes the odds
                raise CannotCompile("a check or a branch follows a random draw")
            self._conditions.append(condition)


def _checked(tensor: tf.Tensor) -> tf.Tensor:
    if not tensor.shape.is_fully_defined():
        raise CannotCompile("its shapes vary")
    if not (tensor.dtype.is_integer or tensor.dtype in _DTYPES):
        raise CannotCompile(f"it holds a {tensor.dtype.name} tensor")
    return tensor
