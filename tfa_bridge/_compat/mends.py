"""The changes that the repairs make. TensorFlow is imported only when one is called for."""

from __future__ import annotations

import copyreg
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from types import ModuleType
from typing import Any, TypeAlias

Replacement: TypeAlias = tuple[str, str, object]  # module, attribute, replacement


class _With:
    """A library as one module of its users sees it, with names that it has lost."""

    def __init__(self, library: str, **names: object) -> None:
        self._library: ModuleType = importlib.import_module(library)
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_library"), name)


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def samplers() -> Iterator[Replacement]:
    from tf_agents.specs import tensor_spec

    from .._sampling import arrays, tensors

    sample_nest = tensors.with_elementwise_limits(tensor_spec.sample_spec_nest)
    yield "specs.array_spec", "sample_bounded_spec", arrays.sample_bounded_spec
    yield "specs.array_spec", "sample_spec_nest", arrays.sample_spec_nest
    yield "specs.tensor_spec", "sample_bounded_spec", tensors.sample_bounded_spec
    yield "specs.tensor_spec", "sample_spec_nest", sample_nest
    yield "specs", "sample_spec_nest", sample_nest


def truncation() -> Iterator[Replacement]:
    from .truncation import truncation_repairs

    return truncation_repairs()


def normalizer() -> Iterator[Replacement]:
    import tensorflow as tf
    from tf_agents.utils.tensor_normalizer import TensorNormalizer

    stock = TensorNormalizer.normalize

    @wraps(stock)
    def normalize(self: object, tensor: object, *arguments: Any, **keywords: Any) -> Any:
        result = stock(self, tensor, *arguments, **keywords)
        pairs = zip(tf.nest.flatten(tensor), tf.nest.flatten(result), strict=True)
        kept = [new if new.dtype.is_floating else tf.convert_to_tensor(old) for old, new in pairs]
        return tf.nest.pack_sequence_as(result, kept)

    replacement = tf.autograph.experimental.do_not_convert(normalize)
    yield "utils.tensor_normalizer", "TensorNormalizer.normalize", replacement


def categorical_projection() -> Iterator[Replacement]:
    import numpy as np

    # That module calls `int` once, on an array of one element; this shadows the builtin there.
    yield "networks.categorical_projection_network", "int", lambda n: int(np.asarray(n).item())


def reshape() -> Iterator[Replacement]:
    import numpy as np

    def with_newshape(array: Any, newshape: Any, order: Any = "C") -> Any:
        return np.reshape(array, newshape, order=order)

    for module in ("environments.wrappers", "bandits.environments.ranking_environment"):
        yield module, "np", _With("numpy", reshape=with_newshape)


def example_encoding() -> Iterator[Replacement]:
    """The encoder asks a NumPy scalar for `newbyteorder`, which only dtypes have kept."""
    import numpy as np

    import tensorflow as tf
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
    import tensorflow as tf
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
    """See `wrapt_switch`. A proxy is judged by its class and by what it stands for."""
    import wrapt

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

    yield swapped(metaclass, "__instancecheck__", check)


def acrobot() -> Iterator[Replacement]:
    import numpy as np

    yield "envs.classic_control.acrobot", "np", _With("numpy", float_=np.float64)


def pendulum_frames() -> Iterator[Replacement]:
    from gym.envs.classic_control.pendulum import PendulumEnv

    stock = PendulumEnv.render

    @wraps(stock)
    def render(self: Any, *arguments: Any, **keywords: Any) -> Any:
        self.last_u = None if self.last_u is None else float(self.last_u)  # pygame takes no float32
        return stock(self, *arguments, **keywords)

    yield "envs.classic_control.pendulum", "PendulumEnv.render", render


def builtin_aliases() -> Iterator[Replacement]:
    import numpy as np

    yield "envs.toy_text.cliffwalking", "np", _With("numpy", bool=np.bool_)
    yield "wrappers.pixel_observation", "np", _With("numpy", float=np.floating)


@contextmanager
def legacy_pickling() -> Iterator[None]:
    from .._sources.snapshots import allow_legacy_pickling

    importlib.import_module("gym.utils.seeding")
    before = set(copyreg.dispatch_table)
    allow_legacy_pickling()
    added = set(copyreg.dispatch_table) - before
    try:
        yield
    finally:
        for cls in added:
            copyreg.dispatch_table.pop(cls, None)
