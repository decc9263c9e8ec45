"""The changes that the repairs make. Importing this loads TensorFlow."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import numpy as np
import wrapt

import tensorflow as tf

from .._sources import pickling
from .changes import Replacement, replaced
from .numpy_with import NumPyWith
from .overlay import Function, around


class UnnormalizedName(str):
    """The name of a spec whose values the repaired normaliser passes on unchanged.

    It equals the plain name. The name is the one part of a spec that TF-Agents hands on as it is
    when it converts, batches or stacks the spec, so the repair reaches no other env's leaves.
    """


def normalizer() -> Iterator[Replacement]:
    """Leaves an adapted env's integer leaves, such as pixels and masks, as they are."""
    from tf_agents.utils.tensor_normalizer import TensorNormalizer

    def normalize(
        stock: Function, self: Any, tensor: object, *arguments: Any, **keywords: Any
    ) -> Any:
        result = stock(self, tensor, *arguments, **keywords)
        leaves = zip(*map(tf.nest.flatten, (self._tensor_spec, tensor, result)), strict=True)
        kept = [
            tf.convert_to_tensor(old) if isinstance(spec.name, UnnormalizedName) else new
            for spec, old, new in leaves
        ]
        return tf.nest.pack_sequence_as(result, kept)

    replacement = around(TensorNormalizer.normalize, normalize)
    yield "utils.tensor_normalizer", "TensorNormalizer.normalize", replacement


def n_step_filler() -> Iterator[Replacement]:
    """Fills a transition's unused fields with 0, not NaN, while TensorFlow checks for NaN."""
    from tensorflow.python.debug.lib.check_numerics_callback import _state

    class NumPy(NumPyWith):
        @property
        def nan(self) -> float:
            return 0.0 if hasattr(_state, "check_numerics_callback") else float("nan")

    yield "trajectories.trajectory", "np", NumPy()


def categorical_projection() -> Iterator[Replacement]:
    """Lets the projection network read its number of actions from an array of one element."""
    # That module calls `int` once, on that array; this shadows the builtin there.
    yield "networks.categorical_projection_network", "int", lambda n: int(np.asarray(n).item())


def reshape() -> Iterator[Replacement]:
    """Gives `np.reshape` its `newshape` keyword back, in the modules that use it."""

    def with_newshape(a: Any, newshape: Any, order: Any = "C") -> Any:
        return np.reshape(a, newshape, order=order)

    for module in ("environments.wrappers", "bandits.environments.ranking_environment"):
        yield module, "np", NumPyWith(reshape=with_newshape)


def example_encoding() -> Iterator[Replacement]:
    """Encodes raw bytes without a scalar's `newbyteorder`, which NumPy 2 has only on dtypes."""
    from tf_agents.utils import example_encoding as module

    stock = module._get_feature_encoder

    def get_feature_encoder(shape: Any, dtype: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return stock(shape, dtype, *arguments, **keywords)
        except AttributeError:  # in its last case, which stores the raw bytes
            shape, dtype = module._validate_shape(shape), module._validate_dtype(dtype)
        little_endian = np.dtype(dtype.as_numpy_dtype).newbyteorder("<")

        def encode(value: Any) -> Any:
            array = np.asarray(value)
            module._check_shape_and_dtype(array, shape, dtype)
            data = array.astype(little_endian).tobytes()
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[data]))

        return encode

    yield "utils.example_encoding", "_get_feature_encoder", get_feature_encoder


def summary_steps() -> Iterator[Replacement]:
    """Casts a summary's step to int64."""
    from tensorflow.python.ops import summary_ops_v2

    def widened(step: Any) -> Any:
        is_narrow = tf.is_tensor(step) and step.dtype.is_integer and step.dtype != tf.int64
        return tf.cast(step, tf.int64) if is_narrow else step

    stock = summary_ops_v2._choose_step
    yield "python.ops.summary_ops_v2", "_choose_step", lambda step: stock(widened(step))

    # That lets the step in. The ops that then write it need int64 on every version.
    def with_wide_step(name: str) -> Callable[..., Any]:
        op = getattr(summary_ops_v2.gen_summary_ops, name)
        return lambda writer, step, *rest, **named: op(writer, widened(step), *rest, **named)

    for name in ("write_summary", "write_raw_proto_summary"):
        yield "python.ops.gen_summary_ops", name, with_wide_step(name)


def protocol_checks() -> Iterator[AbstractContextManager[None]]:
    """Lets `isinstance` test a wrapt proxy against TensorFlow's Protocol; see `wrapt_switch`."""
    from tensorflow.python.types import trace

    metaclass: Any = type(trace.SupportsTracingProtocol)
    stock = metaclass.__instancecheck__

    @wraps(stock)
    def check(cls: Any, instance: Any) -> Any:
        try:
            return stock(cls, instance)
        except TypeError:
            if not isinstance(instance, wrapt.ObjectProxy):
                raise
            return stock(cls, instance.__wrapped__) or all(
                hasattr(instance, name) for name in cls.__protocol_attrs__
            )

    yield replaced(metaclass, "__instancecheck__", check)


def legacy_pickling() -> Iterator[AbstractContextManager[object]]:
    """Registers a way to pickle Gym's random generator."""
    importlib.import_module("gym.utils.seeding")
    yield pickling.legacy_pickling()
