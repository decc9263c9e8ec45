"""Calling a backend from TensorFlow, eagerly or in a graph, with TensorFlow's error types."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

import tensorflow as tf
from tensorflow.python.framework import errors_impl

from . import interrupts, waiting
from .status import Code, StatusError
from .steps import Array

_Function = TypeVar("_Function", bound=Callable[..., object])
_NO_MESSAGE = np.zeros(0, object)
_LONGEST_NAME = 255  # of a file


def unconverted(function: _Function) -> _Function:
    """Keeps AutoGraph from rewriting a function, and the callbacks that it defines."""
    return cast(_Function, tf.autograph.experimental.do_not_convert(function))


def op_error(error: StatusError) -> Exception:
    """Returns the error that one of Reverb's TensorFlow ops would raise."""
    made: Exception = errors_impl.exception_type_from_error_code(error.code)(None, None, str(error))
    return made


def name_tensor(name: object) -> tf.Tensor:
    """Returns a table's name or a server's address as a string scalar."""
    tensor = tf.convert_to_tensor(name, tf.string)
    return tensor if tensor.shape.rank == 0 else tf.ensure_shape(tensor, [])


def call(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[tf.Tensor],
    dtypes: Sequence[tf.DType],
    name: str | None = None,
) -> list[tf.Tensor]:
    """Calls a function of arrays, at once or as an op of the graph being built.

    A string scalar reaches the function as `bytes`. In a graph, a bad argument is an
    InvalidArgumentError, a missing table a NotFoundError, and any other failure an UnknownError.
    """
    if tf.executing_eagerly():
        try:
            return [tf.constant(array) for array in function(*[each.numpy() for each in inputs])]
        except StatusError as error:
            raise op_error(error) from None

    def from_graph(*arrays: Array) -> Sequence[Array]:
        with waiting.callback():
            try:
                return [_NO_MESSAGE, *function(*arrays)]
            except StatusError as error:
                if error.code == Code.NOT_FOUND:
                    message = np.array([error.message.encode()[:_LONGEST_NAME]], object)
                    return [message, *(np.zeros(0, dtype.as_numpy_dtype) for dtype in dtypes)]
                if error.code == Code.INVALID_ARGUMENT:
                    raise ValueError(error.message) from None
                raise

    interrupts.watch()
    missing, *outputs = tf.numpy_function(from_graph, list(inputs), [tf.string, *dtypes], name=name)
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):  # a dataset's
        found = tf.cond(tf.size(missing) > 0, lambda: _not_found(missing[0]), lambda: True)
    with tf.control_dependencies([found]):
        return list(tf.identity_n(outputs))


def _not_found(message: tf.Tensor) -> tf.Tensor:
    """No error of Python's becomes a NotFoundError, but opening a file of this name gives one."""
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=False, data=[tf.io.read_file(message)])]
    ):
        return tf.constant(False)
