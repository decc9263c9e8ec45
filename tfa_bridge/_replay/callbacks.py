"""Calling a backend from TensorFlow, eagerly or in a graph, with TensorFlow's error types."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

import tensorflow as tf
from tensorflow.python.framework import errors_impl

from . import interrupts, waiting
from .status import Code, StatusError
from .steps import Array

_Function = TypeVar("_Function", bound=Callable[..., object])
# No error of Python's becomes a NotFoundError in a graph, but reading a missing file does. So each
# call names a file to read: this one, or else its message. A `tf.cond` would cost far more.
_FOUND = np.array(os.fsencode(os.devnull if os.name == "posix" else __file__), object)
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

    def with_a_file(*arrays: Array) -> Sequence[Array]:
        try:
            return [_FOUND, *function(*arrays)]
        except StatusError as error:
            if error.code != Code.NOT_FOUND:
                raise
            message = np.array(error.message.encode()[:_LONGEST_NAME], object)
            return [message, *(np.zeros(0, dtype.as_numpy_dtype) for dtype in dtypes)]

    file, *outputs = op(with_a_file, inputs, [tf.string, *dtypes], name)
    # Unlike the read itself, an assertion runs even if nothing uses its result.
    with tf.control_dependencies([tf.raw_ops.Assert(condition=True, data=[tf.io.read_file(file)])]):
        return list(tf.identity_n(outputs))


def op(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[tf.Tensor],
    dtypes: Sequence[tf.DType],
    name: str | None = None,
) -> list[tf.Tensor]:
    """Does `call` in a graph at less cost, but with InvalidArgumentError for a missing table."""

    def from_graph(*arrays: Array) -> Sequence[Array]:
        with waiting.callback():
            try:
                return function(*arrays)
            except StatusError as error:
                if error.code in (Code.INVALID_ARGUMENT, Code.NOT_FOUND):
                    raise ValueError(error.message) from None
                raise

    interrupts.watch()
    return list(tf.numpy_function(from_graph, list(inputs), list(dtypes), name=name))
