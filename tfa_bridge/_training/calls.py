"""Policies and train steps as seeded graphs that are called on flat arrays."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import numpy as np
import tensorflow_probability as tfp

import tensorflow as tf

from .._install.native_logs import held_native_logs
from .._patches.changes import replaced
from .._spaces.errors import warn
from .._speedups.internals import array_caller
from .steps import Arrays

_WORDS = (tf.int32, tf.float32, tf.int64, tf.float64)
_MOST_JOINED_BYTES = 2**15  # past this, the copy costs more than a tensor of its own
# Each of TensorFlow's random ops has a twin that takes its seed as a tensor.
_STATELESS = {
    "random_uniform": ("StatelessRandomUniform", ("shape", "dtype")),
    "random_uniform_int": ("StatelessRandomUniformInt", ("shape", "minval", "maxval")),
    "random_standard_normal": ("StatelessRandomNormal", ("shape", "dtype")),
    "truncated_normal": ("StatelessTruncatedNormal", ("shape", "dtype")),
    "multinomial": ("StatelessMultinomial", ("logits", "num_samples")),
}


@contextmanager
def seeded_ops(seed: np.ndarray | tf.Tensor) -> Iterator[None]:
    """Makes the random ops that this thread builds in the block follow from a pair of int32.

    XLA ignores the seeds of ordinary random ops, and those would also need the global seed.
    """
    from tensorflow.python.ops import gen_random_ops

    thread, counter = threading.get_ident(), itertools.count(1)

    def draw(
        name: str, stock: Callable[..., tf.Tensor], /, *args: object, **kwargs: object
    ) -> tf.Tensor:
        if threading.get_ident() != thread or (tf.executing_eagerly() and tf.is_tensor(seed)):
            return stock(*args, **kwargs)
        twin, names = _STATELESS[name]
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        given.pop("seed2", None)
        given["seed"] = seed + np.array([next(counter), 0], np.int32)
        return getattr(tf.raw_ops, twin)(**given)

    with ExitStack() as undo:
        for name in _STATELESS:
            stock = getattr(gen_random_ops, name)
            undo.enter_context(replaced(gen_random_ops, name, partial(draw, name, stock)))
        yield


@contextmanager
def _without_asserts() -> Iterator[None]:
    """Leaves asserts out of this thread's graphs. XLA would drop them, with a warning for each."""
    from tensorflow.python.ops import gen_logging_ops

    thread, stock = threading.get_ident(), gen_logging_ops._assert

    def skip(*args: object, **kwargs: object) -> tf.Operation:
        return tf.no_op() if threading.get_ident() == thread else stock(*args, **kwargs)

    with replaced(gen_logging_ops, "_assert", skip):
        yield


class _Inputs:
    """A call's arrays as they travel: the small ones joined into one tensor of 32-bit words.

    Making a tensor costs as much as a small network does, and XLA takes them apart for nothing.
    """

    def __init__(self, specs: Sequence[tf.TensorSpec], joins: bool) -> None:
        self._specs = specs
        sizes = [*map(byte_size, specs)]
        self._words = {
            place: sizes[place] // 4
            for place, spec in enumerate(specs)
            if joins and spec.dtype in _WORDS and 0 < sizes[place] <= _MOST_JOINED_BYTES
        }
        self._dtypes = [(place, specs[place].dtype.as_numpy_dtype) for place in self._words]
        self._apart = [place for place in range(len(specs)) if place not in self._words]
        self.specs = [tf.TensorSpec(specs[i].shape, specs[i].dtype) for i in self._apart]
        if self._words:
            self.specs.append(tf.TensorSpec([sum(self._words.values())], tf.int32))

    def join(self, arrays: Arrays) -> Arrays:
        """Gives the arrays that match `specs`."""
        if not self._words:
            return arrays
        parts = [np.asarray(arrays[place], dtype).tobytes() for place, dtype in self._dtypes]
        return [*(arrays[place] for place in self._apart), np.frombuffer(b"".join(parts), np.int32)]

    def split(self, given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Undoes `join` in a graph."""
        tensors = dict(zip(self._apart, given, strict=False))
        parts = tf.split(given[-1], list(self._words.values())) if self._words else []
        for place, words in zip(self._words, parts, strict=True):
            spec = self._specs[place]
            shape = [*spec.shape, 2] if spec.dtype.size == 8 else spec.shape
            tensors[place] = tf.bitcast(tf.reshape(words, shape), spec.dtype)
        return [tensors[place] for place in sorted(tensors)]


class Call:
    """A function of a seed and tensors, traced once. Each call takes and gives arrays.

    Under XLA the agents' checks for NaN are dropped, so the caller must look at the results.
    """

    def __init__(
        self,
        function: Callable[[tf.Tensor, list[tf.Tensor]], list[tf.Tensor]],
        specs: Sequence[tf.TensorSpec],
        random: np.random.Generator,
        xla: bool,
    ) -> None:
        def trace(jit_compile: bool) -> Callable[[Arrays], Arrays]:
            inputs = _Inputs([tf.TensorSpec([2], tf.int32), *specs], joins=jit_compile)

            def seeded(*given: tf.Tensor) -> list[tf.Tensor]:
                seed, *tensors = inputs.split(given)
                with seeded_ops(seed), tf.summary.record_if(False):
                    outputs = function(seed, tensors)
                _let_go(seed.graph)
                return outputs

            traced = tf.function(seeded, autograph=False, jit_compile=jit_compile)
            with _without_asserts() if jit_compile else nullcontext():
                concrete = traced.get_concrete_function(*inputs.specs)
            devices = {variable.device for variable in concrete.variables}
            if jit_compile and len(devices) > 1:  # XLA reaches only its own device's variables
                return trace(False)
            with (scope := tf.device(devices.pop()) if len(devices) == 1 else nullcontext()):
                run = array_caller(concrete)

            def call(arrays: Arrays) -> Arrays:
                with scope:
                    return run(inputs.join(arrays))

            return call

        self._run, self._has_run = trace(xla), False
        self._plain = partial(trace, False) if xla else None
        self._key, self._calls = int(random.integers(2**30)), 0

    def __call__(self, arrays: Arrays, seeds: int = 1) -> Arrays:
        """Runs it with a new seed. It may use so many `seeds`, by adding to the second number."""
        inputs = [np.array([self._key, self._calls + 1], np.int32), *arrays]
        self._calls = (self._calls + seeds) % (2**31 - 1)
        if self._has_run:
            return self._run(inputs)
        self._has_run = True
        with held_native_logs():  # XLA and oneDNN tell of their first use
            return self._run_first(inputs)

    def _run_first(self, inputs: Arrays) -> Arrays:
        plain, self._plain = self._plain, None
        try:
            return self._run(inputs)
        except tf.errors.OpError as error:  # it failed to compile, so no variable has changed
            if plain is None:
                raise
            self._run = plain()
            warn(
                f"train: XLA cannot compile a part of this agent ({type(error).__name__}), so that "
                "part runs more slowly. The setting xla=False skips the attempt."
            )
        return self._run(inputs)


def _let_go(graph: tf.Graph) -> None:
    """Takes a finished graph out of two global tables, which would keep it alive for ever."""
    from tensorflow.python.framework.ops import gradient_registry

    vars(tfp.bijectors.Bijector)["_cache"].clear()  # that of every class of bijector
    whole = graph.as_graph_def()
    # Bodies of loops and branches are this graph's own. A tf.function's may be called again.
    bodies = [f.node_def for f in whole.library.function if not f.signature.name.startswith("__")]
    for node in itertools.chain(whole.node, *bodies):
        if (name := node.attr["_gradient_op_type"].s.decode()).startswith("CustomGradient-"):
            gradient_registry._registry.pop(name, None)


def batched(specs: object, *outer: int) -> list[tf.TensorSpec]:
    """Lists a nest's specs, each with these outer axes."""
    return [tf.TensorSpec([*outer, *spec.shape], spec.dtype) for spec in tf.nest.flatten(specs)]


def byte_size(spec: tf.TensorSpec) -> int:
    """Gives the bytes of a tensor of this spec."""
    return int(spec.shape.num_elements() * spec.dtype.size)
