"""XLA for the functions that use a network, unless the program's own calls show it to be slow."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from time import perf_counter

import tensorflow as tf

from .._patches.changes import Change, replaced
from . import calls, guarded_graph, internals
from .caches import Cache, cache_of
from .internals import FlatCall, Tensors
from .preconditions import CannotCompile

_PLAIN_CALLS = 100  # before compiling, which a short run would not repay
_TIMED_CALLS = 40  # of each kind
_CALLS_IN_A_TURN = 10  # since a graph that follows the other one finds the CPU's caches cold
# In a tight loop, as when a buffer is first filled, the plain graph looks better than it is later.
_MOST_SLOWDOWN = 1.25
_RECENT_CALLS = 20
_MOST_REPEATED = 0.25  # the share of recent calls that the plain graph may have to make again

_log = logging.getLogger("tfa_bridge")


class _Trial(Cache):
    """Runs one trace's calls on the plain graph and under XLA in turn, and then keeps one.

    Each call is one that the program asked for, and takes effect exactly once.
    """

    def __init__(self, concrete: internals.Concrete) -> None:
        super().__init__(concrete)
        self._name, self._plain = concrete.graph.name, internals.flat_caller(concrete)
        self._run: FlatCall = self._wait
        self._plain_times: list[float] = []
        self._xla_times: list[float] = []
        self._calls, self._repeated = 0, 0.0

    def __call__(self, inputs: list[tf.Tensor]) -> Tensors:
        return self._run(inputs)

    def _wait(self, inputs: list[tf.Tensor]) -> Tensors:
        self._calls += 1
        if self._calls == _PLAIN_CALLS:
            try:
                self._guarded, self._run = guarded_graph.compiled(self.owner()), self._compare
            except Exception as error:  # nothing has run
                self._cannot_compile(error)
        return self._plain(inputs)

    def _compare(self, inputs: list[tf.Tensor]) -> Tensors:
        plain, xla = self._plain_times, self._xla_times
        is_plains_turn = (len(plain) + len(xla)) // _CALLS_IN_A_TURN % 2
        times, call = (plain, self._plain) if is_plains_turn else (xla, self._compiled)
        outputs, seconds = _timed(call, inputs)
        times.append(seconds)
        if self._run == self._compare and len(plain) >= _TIMED_CALLS:
            self._run = self._compiled
            if (ratio := _typical(xla) / _typical(plain)) > _MOST_SLOWDOWN:
                self._keep_plain(f"XLA takes {ratio:.1f} times as long")
        return outputs

    def _compiled(self, inputs: list[tf.Tensor]) -> Tensors:
        try:
            is_ordinary, *outputs = self._guarded(inputs)
        except tf.errors.OpError as error:  # XLA writes variables only after all else
            self._cannot_compile(error)
            return self._plain(inputs)
        self._repeated *= 1 - 1 / _RECENT_CALLS
        if is_ordinary.numpy():
            return outputs
        self._repeated += 1 / _RECENT_CALLS
        if self._repeated > _MOST_REPEATED:
            self._keep_plain("many of its calls need a branch or a value that XLA is not given")
        return self._plain(inputs)

    def _cannot_compile(self, error: Exception) -> None:
        self._keep_plain(
            str(error) if isinstance(error, CannotCompile) else "XLA cannot compile it"
        )
        _log.debug("XLA's error", exc_info=error)

    def _keep_plain(self, reason: str) -> None:
        _log.warning("tfa_bridge: `%s` keeps its plain graph, since %s.", self._name, reason)
        self._run = self._plain


def _typical(seconds: list[float]) -> float:
    """Returns the lower quartile, since other work on the machine only ever adds time."""
    return sorted(seconds)[len(seconds) // 4]


def _timed(call: FlatCall, inputs: list[tf.Tensor]) -> tuple[Tensors, float]:
    start = perf_counter()
    outputs = call(inputs)
    for output in outputs[:1]:
        output.numpy()  # waits for a GPU
    return outputs, perf_counter() - start


def _call_for(function: internals.Function, concrete: internals.Concrete) -> FlatCall:
    is_wanted = concrete.trainable_variables and not internals.has_chosen_compiler(function)
    return cache_of(concrete, _Trial) if is_wanted else internals.flat_caller(concrete)


def compiled_steps() -> Iterator[Change]:
    """Tries XLA on each `tf.function` that reads or writes trainable variables."""
    yield replaced(calls, "call_for", _call_for)
