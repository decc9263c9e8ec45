"""What sampling returns."""

from __future__ import annotations

from typing import NamedTuple


class SampleInfo(NamedTuple):
    """Facts about a sampled item: Python numbers from `Client`, and tensors from a dataset."""

    key: object  # names the item when its priority is changed
    probability: object  # the chance that it had in this draw
    table_size: object
    priority: object
    times_sampled: object  # with this time

    @classmethod
    def tf_dtypes(cls) -> SampleInfo:
        """Returns each field's TensorFlow dtype."""
        import tensorflow as tf

        return cls(tf.uint64, tf.float64, tf.int64, tf.float64, tf.int32)

    @classmethod
    def tf_shapes(cls) -> SampleInfo:
        """Returns each field's shape, which is that of a scalar."""
        import tensorflow as tf

        return cls._make(tf.TensorShape([]) for _ in cls._fields)

    @classmethod
    def zeros(cls) -> SampleInfo:
        """Returns an info with a zero of the right Python type in each field."""
        return cls(0, 0.0, 0, 0.0, 0)


class ReplaySample(NamedTuple):
    """A sampled item. `data` is a flat list of arrays, unless the reader was given a structure."""

    info: SampleInfo
    data: object
