"""The table of speed-ups, which `patch` and docs/speed.md share. It imports no TensorFlow."""

from __future__ import annotations

import importlib

from .._patches.changes import Repair, changes_in


def has_internals() -> bool:
    """Whether this TensorFlow has the private calls that the speed-ups make."""
    try:
        importlib.import_module(f"{__package__}.internals")
    except (ImportError, AttributeError):  # this TensorFlow keeps its public calls
        return False
    return True


def _speed_up(cost: str, changes: str, option: str = "exact") -> Repair:
    return Repair(cost, changes_in(changes, __package__), has_internals, option=option)


SPEED_UPS = (
    _speed_up(
        "Each call of a `tf.function` or `common.function` binds its arguments, looks up its trace "
        "and works out the structure of its result.",
        "calls.direct_calls",
    ),
    _speed_up(
        "A dataset iterator works out the structure of each element.", "calls.direct_iterators"
    ),
    _speed_up(
        "Drivers, metrics, observers and batches add and drop the batch axis through `tf.nest`, "
        "and ask a Protocol whether an array is a tensor.",
        "arrays.nest_helpers",
    ),
    _speed_up("`PyTFEagerPolicy` walks each time step twice.", "policies.python_policies"),
    _speed_up(
        "`BatchedPyEnvironment` hands even the quickest step to a thread.", "batches.serial_batches"
    ),
    _speed_up("A policy or a train step runs op by op.", "xla.compiled_steps", "fast"),
)
