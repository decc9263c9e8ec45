"""A first layer for a small board, which reads each of its windows with the same weights."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tensorflow as tf

_FEATURES = 64  # of one window


class BoardEncoder(tf.keras.layers.Layer):
    """A convolution of a (rows, columns, planes) board, as one product, which XLA is quicker at."""

    def __init__(self, window: int, **keywords: object) -> None:
        super().__init__(**keywords)
        self.window = window

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "window": self.window}

    def build(self, input_shape: tf.TensorShape) -> None:
        self.dense = tf.keras.layers.Dense(_FEATURES, "relu", kernel_initializer="he_uniform")

    def call(self, boards: tf.Tensor) -> tf.Tensor:
        cells = np.arange(boards.shape[1:].num_elements(), dtype=np.int32).reshape(boards.shape[1:])
        places = sliding_window_view(cells, (self.window, self.window), (0, 1))
        count = places.shape[0] * places.shape[1]
        windows = tf.gather(tf.reshape(boards, [-1, cells.size]), places.ravel(), axis=1)
        features = self.dense(tf.reshape(windows, [-1, places.size // count]))
        return tf.reshape(features, [-1, count * _FEATURES])
