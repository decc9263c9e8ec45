"""A copy of a traced function that XLA can compile without dropping a check or a summary.

XLA ignores asserts and NaN checks, clamps a bad index and cannot write a summary. The copy turns
each of those into a condition under which the call is *ordinary*. A call that is not ordinary
leaves every variable as it was, so the caller can make it again on the plain graph.

XLA's own random generator ignores seeds, and on TensorFlow 2.15 gives every process the same
numbers. So the copy draws through stateless ops, keyed by each op's seed and a count of the calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import compress, count

import numpy as np

import tensorflow as tf

from . import internals
from .internals import Tensors
from .preconditions import precondition

_CHECKS = ("CheckNumerics", "CheckNumericsV2")
_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc", "Print", "PrintV2")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_STATELESS = {
    "RandomUniform": tf.raw_ops.StatelessRandomUniform,
    "RandomUniformInt": tf.raw_ops.StatelessRandomUniformInt,
    "RandomStandardNormal": tf.raw_ops.StatelessRandomNormal,
    "TruncatedNormal": tf.raw_ops.StatelessTruncatedNormal,
    "Multinomial": tf.raw_ops.StatelessMultinomial,
}


class CannotCompile(Exception):
    """A graph holds an op that neither XLA nor a condition can stand in for."""


def all_ops(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Yields the ops of a graph and of every function that it calls."""
    for op in graph.get_operations():
        yield op
        for name in _function_names(op):
            yield from all_ops(internals.called_graph(op, name))


def _function_names(op: tf.Operation) -> list[str]:
    kinds = {attr.name: attr.type for attr in op.op_def.attr if "func" in attr.type}
    values = [op.get_attr(name) if "list" in kinds[name] else [op.get_attr(name)] for name in kinds]
    return [function.name for value in values for function in value]


def _needs_plain_graph(op: tf.Operation) -> bool:
    is_random = any(attr.name == "seed2" for attr in op.op_def.attr)
    return is_random or op.type in ("Assert", *_CHECKS, *_PYTHON) or "Summary" in op.type


def _first_obstacle(op: tf.Operation, name: str) -> tf.Operation | None:
    return next(filter(_needs_plain_graph, all_ops(internals.called_graph(op, name))), None)


class _Copier:
    """Copies ops, as they are, into the graph that is being built."""

    def graph(
        self, graph: tf.Graph, inputs: Sequence[tf.Tensor], known: dict[str, Tensors]
    ) -> list[tf.Tensor]:
        """Returns the graph's outputs. `known` has, by name, the outputs of ops to leave out."""
        made = {old.op.name: [new] for old, new in zip(graph.inputs, inputs, strict=True)} | known
        for op in graph.get_operations():
            if op.name not in made and op.type != "NoOp":
                made[op.name] = self._op(op, [made[x.op.name][x.value_index] for x in op.inputs])
        return [made[output.op.name][output.value_index] for output in graph.outputs]

    def _op(self, op: tf.Operation, inputs: list[tf.Tensor]) -> Tensors:
        if op.type == "Identity":
            return inputs
        if any(value is None for value in inputs):
            raise CannotCompile(f"its {op.type} op uses a resource that is not a variable")
        for name in _function_names(op):
            internals.import_function(op, name)
        attrs = {name: value for name, value in op.node_def.attr.items() if name != "_class"}
        dtypes = [output.dtype for output in op.outputs]
        with tf.device(op.device):
            graph = tf.compat.v1.get_default_graph()
            return graph.create_op(op.type, inputs, dtypes, attrs=attrs).outputs  # type: ignore[no-any-return]


class _GuardingCopier(_Copier):
    """Copies ops for XLA, and collects the conditions under which a call is ordinary."""

    def __init__(self, call_number: tf.Tensor) -> None:
        self.conditions: list[tf.Tensor] = []
        self._call_number, self._draws = tf.cast(call_number, tf.int32), count()

    def _op(self, op: tf.Operation, inputs: list[tf.Tensor]) -> Tensors:
        require = self.conditions.append
        if op.type == "Assert":
            require(inputs[0])
            return []
        if op.type in _CHECKS:
            require(tf.math.is_finite(inputs[0]))
            return inputs
        if op.type in _CALLS:
            return self.graph(internals.called_graph(op, op.get_attr("f").name), inputs, {})
        if op.type in _STATELESS:
            return [self._draw(op, inputs)]
        if (condition := precondition(op, inputs)) is not None:
            require(condition)
        obstacles = {name: _first_obstacle(op, name) for name in _function_names(op)}
        found = op if _needs_plain_graph(op) else next(filter(None, obstacles.values()), None)
        if found is None:
            return super()._op(op, inputs)
        if op.type in ("If", "StatelessIf"):
            for branch, is_taken in (("then_branch", inputs[0]), ("else_branch", ~inputs[0])):
                if obstacles[name := op.get_attr(branch).name] is None:
                    require(is_taken)
                    return self.graph(internals.called_graph(op, name), inputs[1:], {})
        raise CannotCompile(f"it has a {found.type} op")

    def _draw(self, op: tf.Operation, inputs: list[tf.Tensor]) -> tf.Tensor:
        seeds = [op.get_attr("seed") % 2**64, op.get_attr("seed2") % 2**64]
        generator = np.random.default_rng([*seeds, next(self._draws)] if any(seeds) else None)
        key, start = generator.integers(2**30, size=2).tolist()
        named = {arg.name: value for arg, value in zip(op.op_def.input_arg, inputs, strict=True)}
        named |= {
            name: op.get_attr(name) for name in {"dtype", "output_dtype"} & {*op.node_def.attr}
        }
        return _STATELESS[op.type](seed=tf.stack([key, start + self._call_number]), **named)


class GuardedGraph:
    """A concrete function in three parts, each of which takes the flat inputs that it takes.

    `read` takes the batch from the function's dataset iterator, if it has one, and gives the
    arguments of the other two. `compiled` runs the rest under XLA, and gives whether the call was
    ordinary, then the outputs. `plain` runs the rest as it was traced, and gives the outputs.
    """

    def __init__(self, concrete: internals.Concrete, inputs: Tensors) -> None:
        self._concrete = concrete
        self._graph, self._captures = concrete.graph, concrete.captured_inputs
        self._is_data = [tensor.dtype != tf.resource for tensor in inputs]
        self.reads = [op for op in self._graph.get_operations() if op.type == "IteratorGetNext"]
        if len(self.reads) > 1:  # the first step would be lost if the second batch failed
            raise CannotCompile("it takes several batches from a dataset")
        self._readers = [self._reader(op) for op in self.reads]
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in compress(inputs, self._is_data)]
        specs += [tf.TensorSpec(x.shape, x.dtype) for op in self.reads for x in op.outputs]
        if not all(spec.shape.is_fully_defined() for spec in specs):
            raise CannotCompile("the shape of its dataset's batches may change")
        self._calls = tf.Variable(0, trainable=False, dtype=tf.int64)
        compiled = tf.function(self._guarded, autograph=False, jit_compile=True)
        self.compiled = internals.flat_caller(compiled.get_concrete_function(*specs))
        self._specs = specs

    def read(self, inputs: Tensors) -> list[tf.Tensor]:
        data = list(compress(inputs, self._is_data))
        for read in self._readers:
            data += read(inputs)
        return data

    @cached_property
    def plain(self) -> Callable[[list[tf.Tensor]], Tensors]:
        function = tf.function(self._unguarded, autograph=False)
        return internals.flat_caller(function.get_concrete_function(*self._specs))

    def _reader(self, op: tf.Operation) -> Callable[[Tensors], Tensors]:
        names = [tensor.name for tensor in self._graph.inputs]
        if op.inputs[0].name not in names:
            raise CannotCompile("it makes a dataset iterator of its own")
        place, captures = names.index(op.inputs[0].name), self._captures
        form = {name: op.get_attr(name) for name in ("output_types", "output_shapes")}
        return lambda inputs: tf.raw_ops.IteratorGetNext(
            iterator=[*inputs, *captures][place], **form
        )

    def _copy(
        self, data: Tensors, captures: Sequence[tf.Tensor], copier: _Copier
    ) -> list[tf.Tensor]:
        rest = iter(data)
        inputs = [next(rest) if is_data else None for is_data in self._is_data]
        known: dict[str, Tensors] = {op.name: list(rest) for op in self.reads}
        return copier.graph(self._graph, [*inputs, *captures], known)

    def _unguarded(self, *data: tf.Tensor) -> list[tf.Tensor]:
        return self._copy(data, self._captures, _Copier())

    def _guarded(self, *data: tf.Tensor) -> list[tf.Tensor]:
        # Only variables can be put back, so no other resource is within the copy's reach.
        captures = [
            x if x.dtype != tf.resource or internals.variable_dtype(x) else None
            for x in self._captures
        ]
        written = list(filter(internals.variable_dtype, written_resources(self._concrete)))
        before = list(map(_read_variable, written))
        copier = _GuardingCopier(self._calls.assign_add(1))
        outputs, conditions = self._copy(data, captures, copier), copier.conditions
        is_ordinary = tf.reduce_all([True, *map(tf.reduce_all, conditions)])
        for handle, value in zip(written, before, strict=True) if conditions else ():
            kept = tf.where(is_ordinary, _read_variable(handle), value)
            tf.raw_ops.AssignVariableOp(resource=handle, value=kept)
        return [is_ordinary, *outputs]


def _read_variable(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=internals.variable_dtype(handle))


def written_resources(concrete: internals.Concrete) -> list[tf.Tensor]:
    """Returns the handles that a concrete function has captured and may write."""
    captures = concrete.captured_inputs
    first = len(concrete.inputs) - len(captures)
    places = internals.written_inputs(concrete.graph)
    return [captures[place - first] for place in places if place >= first]
