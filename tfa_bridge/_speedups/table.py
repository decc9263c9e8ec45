"""The table of speed-ups, which `patch` and docs/speed.md share. It imports no TensorFlow."""

from __future__ import annotations

from .._patches.changes import Repair, changes_in


def _speed_up(cost: str, changes: str, option: str = "exact") -> Repair:
    return Repair(cost, changes_in(changes, __package__), option=option)


SPEED_UPS = (
    _speed_up(
        "Each call of a `tf.function` inspects its arguments and looks for its graph.",
        "calls.direct_calls",
    ),
    _speed_up(
        "A dataset iterator works out the structure of each element.", "calls.direct_iterators"
    ),
    _speed_up(
        "Adding or dropping a batch axis goes through slow, general code.", "arrays.nest_helpers"
    ),
    _speed_up(
        "`PyTFEagerPolicy` converts each time step in two passes.", "policies.python_policies"
    ),
    _speed_up(
        "`BatchedPyEnvironment` hands even the quickest step to a thread.", "batches.serial_batches"
    ),
    _speed_up("A policy or a train step runs op by op.", "xla.compiled_steps", "fast"),
)
