"""Calling a backend from TensorFlow, eagerly or in a graph, with TensorFlow's error types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import tensorflow as tf

from . import interrupts, waiting
from .status import Code, StatusError
from .steps import Array

_Function = TypeVar("_Function", bound=Callable[..., object])
_ERRORS = {
    Code.CANCELLED: tf.errors.CancelledError,
    Code.INVALID_ARGUMENT: tf.errors.InvalidArgumentError,
    Code.DEADLINE_EXCEEDED: tf.errors.DeadlineExceededError,
    Code.NOT_FOUND: tf.errors.NotFoundError,
    Code.ALREADY_EXISTS: tf.errors.AlreadyExistsError,
    Code.PERMISSION_DENIED: tf.errors.PermissionDeniedError,
    Code.RESOURCE_EXHAUSTED: tf.errors.ResourceExhaustedError,
    Code.FAILED_PRECONDITION: tf.errors.FailedPreconditionError,
    Code.ABORTED: tf.errors.AbortedError,
    Code.OUT_OF_RANGE: tf.errors.OutOfRangeError,
    Code.UNIMPLEMENTED: tf.errors.UnimplementedError,
    Code.INTERNAL: tf.errors.InternalError,
    Code.UNAVAILABLE: tf.errors.UnavailableError,
    Code.DATA_LOSS: tf.errors.DataLossError,
    Code.UNAUTHENTICATED: tf.errors.UnauthenticatedError,
}


def unconverted(function: _Function) -> _Function:
    """Keeps AutoGraph from rewriting a function, and the callbacks that it defines."""
    return cast(_Function, tf.autograph.experimental.do_not_convert(function))


def op_error(error: StatusError) -> Exception:
    """Returns the error that one of Reverb's TensorFlow ops would raise."""
    made: Exception = _ERRORS.get(error.code, tf.errors.UnknownError)(None, None, error.message)
    return made


def call(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[tf.Tensor],
    dtypes: Sequence[tf.DType],
    name: str | None = None,
) -> list[tf.Tensor]:
    """Calls a function of arrays, at once or as an op of the graph being built.

    A string scalar reaches the function as `bytes`. In a graph, TensorFlow lets Python raise only
    a few of its errors: a bad argument or a missing table is InvalidArgumentError, and any other
    failure is UnknownError.
    """
    if tf.executing_eagerly():
        try:
            return [tf.constant(array) for array in function(*[each.numpy() for each in inputs])]
        except StatusError as error:
            raise op_error(error) from None

    def from_graph(*arrays: Array) -> Sequence[Array]:
        with waiting.callback():
            try:
                return function(*arrays)
            except StatusError as error:
                if error.code in (Code.INVALID_ARGUMENT, Code.NOT_FOUND):
                    raise ValueError(error.message) from None
                raise

    interrupts.watch()
    outputs: list[tf.Tensor] = tf.numpy_function(from_graph, list(inputs), list(dtypes), name=name)
    return outputs
