"""XLA for the functions that use a network, where it proves faster on the program's own calls."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from weakref import WeakKeyDictionary

import tensorflow as tf

from .._patches.changes import Change
from . import internals
from .calls import FlatCall, optimized_by
from .guarded_graph import CannotCompile, GuardedGraph, all_ops, written_resources
from .internals import Tensors

_TIMED_CALLS = 15  # of each kind
_HOPELESS_SECONDS = 0.02  # lost on each call, at which the trial is not worth finishing
_MOST_COMPILED = 4  # signatures of one function
_CALLS_OF_A_LOOSE_SHAPE = 200  # where shapes vary, each one would have to be compiled anew
_SMALL_GRAPH = 2000  # ops, which compile in a second or two
_SECONDS_FOR_AN_OP = 0.01  # what a larger graph must have run for, so that compiling can pay


@dataclass
class _Record:
    """What is known of a function over all of its signatures."""

    name: str
    compiled: int = 0
    is_plain: bool = False

    def keep_plain(self, reason: str) -> None:
        if not self.is_plain:
            log = logging.getLogger("tfa_bridge")
            log.warning("tfa_bridge: %s keeps its plain graph, since %s.", self.name, reason)
        self.is_plain = True


_records: WeakKeyDictionary[object, _Record] = WeakKeyDictionary()
# A graph with loose shapes serves many signatures, and walking a large one costs several calls.
_sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()


class _Trial:
    """Runs one signature's calls on the plain graph and under XLA in turn, and keeps the faster.

    Each call is one that the program asked for, and takes effect exactly once.
    """

    def __init__(
        self, record: _Record, concrete: internals.Concrete, size: int, plain: FlatCall
    ) -> None:
        self._record, self._concrete, self._plain = record, concrete, plain
        self._run: FlatCall = self._wait
        self._plain_times: list[float] = []
        self._xla_times: list[float] = []
        is_fixed = all(x.shape.is_fully_defined() for x in concrete.inputs)
        self._calls_to_wait = 1 if is_fixed else _CALLS_OF_A_LOOSE_SHAPE
        self._seconds_to_wait = size * _SECONDS_FOR_AN_OP if size > _SMALL_GRAPH else 0.0

    def __call__(self, inputs: list[tf.Tensor]) -> Tensors:
        return self._run(inputs)

    def _wait(self, inputs: list[tf.Tensor]) -> Tensors:
        if self._calls_to_wait > 0 or self._seconds_to_wait > 0:
            outputs, seconds = _timed(self._plain, inputs)
            self._calls_to_wait -= 1
            self._seconds_to_wait -= seconds
            return outputs
        self._run = self._plain
        if self._record.is_plain or self._record.compiled >= _MOST_COMPILED:
            return self._plain(inputs)
        self._record.compiled += 1
        try:
            self._graph = GuardedGraph(self._concrete, inputs)
        except Exception as error:  # nothing has run
            self._give_up(error)
        else:
            self._run = self._compare
            return self._compiled(inputs)
        return self._plain(inputs)

    def _compare(self, inputs: list[tf.Tensor]) -> Tensors:
        plain, xla = self._plain_times, self._xla_times
        times, call = (plain, self._plain) if len(plain) == len(xla) else (xla, self._compiled)
        outputs, seconds = _timed(call, inputs)
        times.append(seconds)
        is_hopeless = len(xla) > 1 and min(xla) > 2 * max(plain) + _HOPELESS_SECONDS
        if self._run == self._compare and (len(xla) >= _TIMED_CALLS or is_hopeless):
            ratio = _typical(xla) / _typical(plain)
            self._run = self._compiled if ratio < 1 else self._plain
            if ratio >= 1:
                self._record.keep_plain(f"XLA takes {ratio:.1f} times as long")
        return outputs

    def _compiled(self, inputs: list[tf.Tensor]) -> Tensors:
        data = self._graph.read(inputs)
        try:
            is_ordinary, *outputs = self._graph.compiled(data)
        except tf.errors.OpError as error:  # XLA writes variables only after all else
            self._give_up(error)
        else:
            if is_ordinary.numpy():
                return outputs
        return self._graph.plain(data) if self._graph.reads else self._plain(inputs)

    def _give_up(self, error: Exception) -> None:
        self._run = self._plain
        why = error if isinstance(error, CannotCompile) else type(error).__name__
        self._record.keep_plain(f"XLA cannot compile it: {why}")
        logging.getLogger("tfa_bridge").debug("XLA's error", exc_info=error)


def _typical(seconds: list[float]) -> float:
    """Returns the lower quartile, since other work on the machine only ever adds time."""
    return sorted(seconds)[len(seconds) // 4]


def _timed(call: FlatCall, inputs: list[tf.Tensor]) -> tuple[Tensors, float]:
    start = perf_counter()
    outputs = call(inputs)
    for output in outputs[:1]:
        output.numpy()  # waits for a GPU
    return outputs, perf_counter() - start


def _is_driver_loop(concrete: internals.Concrete) -> bool:
    written = set(map(id, written_resources(concrete)))
    return (
        any(op.type == "While" for op in concrete.graph.get_operations())
        and not any(id(each.handle) in written for each in concrete.trainable_variables)
        and any("PyFunc" in op.type for op in all_ops(concrete.graph))
    )


def _with_trial(
    function: internals.Function,
    concrete: internals.Concrete,
    plain: FlatCall,
) -> FlatCall:
    """Puts policies and train steps on trial. A driver's loop calls Python, so it is left alone."""
    if internals.has_chosen_compiler(function) or not concrete.trainable_variables:
        return plain
    if concrete not in _sizes:
        if _is_driver_loop(concrete):
            return plain
        _sizes[concrete] = sum(1 for _ in all_ops(concrete.graph))
    name = getattr(function.python_function, "__qualname__", function.name).rpartition(">.")[2]
    return _Trial(_records.setdefault(function, _Record(name)), concrete, _sizes[concrete], plain)


def compiled_steps() -> Iterator[Change]:
    """Tries XLA on each `tf.function` that reads or writes trainable variables."""
    yield optimized_by(_with_trial)
