"""Calls of a `tf.function` that go straight to the graph which the same signature ran before."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import wraps

import tensorflow as tf

from .._patches.changes import Change, replaced
from .._spaces import nest
from . import internals
from .arrays import is_numeric
from .caches import Cache, cache_of
from .internals import FlatCall, Tensors
from .signatures import NotPlain, signature_of_call

_MOST_SIGNATURES = 64  # for each function, so that ever new shapes cannot fill the memory


def call_for(function: internals.Function, concrete: internals.Concrete) -> FlatCall:
    """Returns what runs one trace of a function. The fast level replaces this function."""
    return internals.flat_caller(concrete)


class _Shortcut:
    """The way from one signature's tensors to its graph, and from the graph's outputs back."""

    def __init__(
        self,
        function: internals.Function,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> None:
        # A new tensor for each leaf shows where it goes, even if the caller gave one twice.
        given = signature_of_call((args, kwargs), [])
        args, kwargs = tf.nest.map_structure(_new_tensor, (args, kwargs))
        tensors: list[tf.Tensor] = []
        if signature_of_call((args, kwargs), tensors) != given:
            raise NotPlain
        concrete, inputs = internals.traced_for(function, args, kwargs)
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self._order = [places[id(tensor)] for tensor in inputs]  # fails if an input was cast
        self._call = call_for(function, concrete)
        self._slow_pack = internals.output_packer(concrete)
        self._pack: Callable[[Tensors], object] = self._learn_to_pack

    def __call__(self, tensors: Tensors) -> object:
        return self._pack(self._call([tensors[place] for place in self._order]))

    def _learn_to_pack(self, outputs: Tensors) -> object:
        result = self._slow_pack(outputs)
        places = {id(each): place for place, each in enumerate([*outputs, None])}
        order = [places.get(id(leaf), -1) for leaf in nest.leaves(result)]
        self._pack = self._slow_pack
        if -1 not in order and len(places) > len(outputs):  # each leaf is one output, or None
            pack = nest.packer(result)
            self._pack = lambda flat: pack(map([*flat, None].__getitem__, order))
        return result


def _new_tensor(leaf: tf.Tensor) -> tf.Tensor:
    if type(leaf) is internals.EagerTensor and leaf.dtype in (tf.resource, tf.variant):
        raise NotPlain  # a handle's trace depends on what it points to
    return tf.identity(leaf) if type(leaf) is internals.EagerTensor or is_numeric(leaf) else leaf


class _Shortcuts(Cache):
    """A function's shortcuts. True marks a signature seen once, and False one with none."""

    def __init__(self, function: internals.Function) -> None:
        super().__init__(function)
        self.found: dict[Hashable, _Shortcut | bool] = {}
        self._traces, self._call_for = function.experimental_get_tracing_count(), call_for

    def is_stale(self) -> bool:
        """A new trace may serve an old signature from then on."""
        traces = self.owner().experimental_get_tracing_count()
        return traces != self._traces or call_for is not self._call_for

    def remember(self, signature: Hashable) -> None:
        if len(self.found) >= _MOST_SIGNATURES:
            self.found.clear()
        self.found[signature] = True


def direct_calls() -> Iterator[Change]:
    """Replaces the call of every `tf.function`. A signature's first call is TensorFlow's own."""
    stock = internals.Function.__call__

    @internals.skip_autograph
    @wraps(stock)
    def call(function: internals.Function, /, *args: object, **kwargs: object) -> object:
        tensors: list[tf.Tensor] = []
        signature = signature_of_call((args, kwargs), tensors)
        if signature is None or internals.runs_eagerly(function):
            return stock(function, *args, **kwargs)
        found = cache_of(function, _Shortcuts).found
        if (shortcut := found.get(signature)) is True:
            try:
                shortcut = _Shortcut(function, args, kwargs)
            except Exception:  # nothing has run, and the public call serves
                shortcut = False
            found[signature] = shortcut
        if isinstance(shortcut, _Shortcut):
            internals.count_untraced_call(function)
            return shortcut(tensors)
        result = stock(function, *args, **kwargs)
        if shortcut is None:
            cache_of(function, _Shortcuts).remember(signature)
        return result

    yield replaced(internals.Function, "__call__", call)


def direct_iterators() -> Iterator[Change]:
    """Replaces a dataset iterator's eager `next`, which works out each element's structure."""
    stock = internals.Iterator.__next__

    @internals.skip_autograph
    @wraps(stock)
    def next_element(iterator: tf.data.Iterator) -> object:
        is_direct = internals.is_synchronous_and_eager() and type(iterator) is internals.Iterator
        if not is_direct or not (reader := cache_of(iterator, _Reader)).is_plain:
            return stock(iterator)
        try:
            return reader.pack(reader.read())
        except tf.errors.OutOfRangeError:
            raise StopIteration from None

    yield replaced(internals.Iterator, "__next__", next_element)


class _Reader(Cache):
    """Reads an iterator's elements as flat tensors, and packs them."""

    def __init__(self, iterator: tf.data.Iterator) -> None:
        super().__init__(iterator)
        specs = iterator.element_spec
        self.is_plain = all(isinstance(spec, tf.TensorSpec) for spec in nest.leaves(specs))
        self.read, self.pack = internals.flat_reader(iterator), nest.packer(specs)
