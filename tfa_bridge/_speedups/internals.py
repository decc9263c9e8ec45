"""Every private call of TensorFlow that the speed-ups make."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

import tensorflow as tf
from tensorflow.python.autograph.impl import api
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.polymorphic_function import (
    atomic_function,
    function_context,
    function_type_utils,
    polymorphic_function,
)
from tensorflow.python.framework import ops, tensor_util
from tensorflow.python.profiler import trace
from tensorflow.python.saved_model import save_context
from tensorflow.python.trackable import data_structures

_Function = TypeVar("_Function", bound=Callable[..., object])
Tensors: TypeAlias = Sequence[tf.Tensor]
FlatCall: TypeAlias = Callable[[list[tf.Tensor]], Tensors]

EagerTensor = ops.EagerTensor
Function: TypeAlias = polymorphic_function.Function
Concrete: TypeAlias = tf.types.experimental.ConcreteFunction
Iterator = iterator_ops.OwnedIterator
# What a tf.Module makes of a dict or a tuple. `__wrapped__` is the plain one.
PROXIES = (data_structures._DictWrapper, data_structures._TupleWrapper)
TrackedList = data_structures.ListWrapper

dtype_number = EagerTensor._datatype_enum
shape_tuple = EagerTensor._shape_tuple
_count_untraced_call = (
    polymorphic_function._frequent_tracing_detector_manager.called_without_tracing
)


def eager_context() -> Hashable | None:
    """Returns what a trace depends on besides its arguments, or None outside plain eager code.

    Code is not plain under a gradient tape, a profiler or an op callback, or inside a trace.
    """
    if (
        not (current := context.context()).executing_eagerly()
        or record.could_possibly_record()
        or current.op_callbacks
        or (trace.enabled() if callable(trace.enabled) else trace.enabled)
        or (graph := ops.get_default_graph()).building_function
    ):
        return None
    if not graph._distribution_strategy_stack and not save_context.in_save_context():
        return ()
    return function_context.make_function_context()  # type: ignore[no-any-return]


def to_tensor(array: np.ndarray | np.generic) -> tf.Tensor:
    """Does what `tf.convert_to_tensor` does to a numeric NumPy value in eager code."""
    return EagerTensor(array, _device_for_arrays(), None)


def _device_for_arrays() -> str | None:
    """An empty name has TensorFlow run an op to choose a device, even when there is only one."""
    (current := context.context()).ensure_initialized()
    return current.device_name or (None if len(current.devices()) == 1 else "")


def runs_eagerly(function: Function) -> bool:
    """Whether `tf.config.run_functions_eagerly` holds for this function."""
    return function._run_functions_eagerly  # type: ignore[no-any-return]


def count_untraced_call(function: Function) -> None:
    """Keeps TensorFlow's warning of frequent retracing true to the calls that were made."""
    _count_untraced_call(function._key_for_call_stats)


def traced_for(
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> tuple[Concrete, Tensors]:
    """Returns the concrete function that a call would run, and its inputs without the captures."""
    if function._function_captures.by_ref_internal or type(function)._call is not Function._call:
        raise NotImplementedError("the function chooses its trace by more than its arguments")
    concrete = function.get_concrete_function(*args, **kwargs)
    bound = function_type_utils.canonicalize_function_inputs(
        args, kwargs, function._function_type, function._default_values, function._is_pure
    )
    traced = concrete.function_type
    return concrete, traced.unpack_inputs(traced.bind(*bound.args, **bound.kwargs))


def flat_caller(concrete: Concrete) -> FlatCall:
    """Returns a function from a concrete function's flat inputs to its flat outputs."""
    atomic, outputs = concrete._inference_function, concrete.function_type.flat_outputs
    if any(output.dtype in (tf.resource, tf.variant) for output in outputs):
        raise NotImplementedError("a handle needs more than its tensor")
    call, name, count = atomic._bound_context.call_function, atomic.name, len(outputs)
    captures = concrete._captured_inputs
    if any(type(capture) is not EagerTensor for capture in captures):
        raise NotImplementedError("a capture is looked up on each call")
    errors = atomic_function.InterpolateRuntimeError(atomic)

    def call_flat(inputs: list[tf.Tensor]) -> Tensors:
        with errors:
            return call(name, inputs + captures, count) or ()

    return call_flat


def array_caller(
    concrete: Concrete,
) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """Returns a `flat_caller` for arrays, which keeps the device and the options of this moment."""
    current, device = context.context(), _device_for_arrays()
    atomic, count = concrete._inference_function, len(concrete.outputs)
    name, errors = atomic.name.decode(), atomic_function.InterpolateRuntimeError(atomic)
    captures = concrete.captured_inputs
    attrs = sum(current.function_call_options.as_attrs().items(), ())

    def call_arrays(arrays: list[np.ndarray]) -> list[np.ndarray]:
        inputs = [EagerTensor(array, device, None) for array in arrays] + captures
        with errors:
            return [each.numpy() for each in execute.execute(name, count, inputs, attrs, current)]

    return call_arrays


def output_packer(concrete: Concrete) -> Callable[[Tensors], object]:
    """Returns TensorFlow's own function from flat outputs to the nest that the caller gets."""
    return concrete.function_type.pack_output  # type: ignore[no-any-return]


def iterator_handle(iterator: tf.data.Iterator) -> tf.Tensor:
    """Returns the resource that stands for an iterator in a graph."""
    return iterator._iterator_resource


def flat_reader(iterator: tf.data.Iterator) -> Callable[[], Tensors]:
    """Returns a function that takes an iterator's next element as flat tensors."""
    handle, read = iterator._iterator_resource, tf.raw_ops.IteratorGetNext
    types, shapes = iterator._flat_output_types, iterator._flat_output_shapes
    return lambda: read(iterator=handle, output_types=types, output_shapes=shapes)


def is_synchronous_and_eager() -> bool:
    """Whether an op that is called now has run when the call returns."""
    current = context.context()
    return current.executing_eagerly() and not current.executor.is_async()


def called_graph(op: tf.Operation, attribute: str) -> tf.Graph:
    """Returns the graph of the function that an op's attribute names."""
    return op.graph._get_function(op.get_attr(attribute).name).graph


def has_chosen_compiler(function: Function) -> bool:
    """Whether a function was given `jit_compile`, either way."""
    return function._jit_compile is not None


# Gives the array of a graph's tensor that depends on no input but its shape, or else None.
constant_value: Callable[[tf.Tensor], np.ndarray | None] = tensor_util.try_evaluate_constant
# Has AutoGraph call a function as it is, without the cost of `do_not_convert` on each call.
skip_autograph: Callable[[_Function], _Function] = api.autograph_artifact
