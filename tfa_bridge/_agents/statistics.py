"""The statistics of `normalize=True` in checkpoints, and the rule that a policy gets its own."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy

from .._patches.statistics import saved_statistics, statistics_named_in
from .._sources.layers import envs_inside, inherits
from .._spaces.leaf import Leaf
from .inside import in_each_layer, pause_statistics
from .memory import LIMIT, Moments
from .ops import Array, Nest
from .policies import Policy, paired

_FIX = "Pass the env that it was trained on, or one from that env's for_evaluation()."


class Statistics(tf.train.experimental.PythonState):
    """The statistics in a checkpoint. They are read as it is written, not at each step."""

    def __init__(self, moments: dict[int, Moments]) -> None:
        self.moments, self.was_restored = moments, False

    def serialize(self) -> str:
        """Gives the totals as JSON, which keeps a float64 exactly."""
        totals = {each.leaf.path: each.totals for each in self.moments.values()}
        return json.dumps(totals, default=np.ndarray.tolist)

    def _serialize_to_tensors(self) -> dict[str, Array]:
        tensors: dict[str, Array] = super()._serialize_to_tensors()
        if not tf.inside_function():
            return tensors
        # TensorFlow would keep the values of the time of tracing. A loop is ordered only by the
        # variables that it shares, so this waits for all that the function has done so far.
        done = [
            x for x in tf.compat.v1.get_default_graph().get_operations() if x.op_def.is_stateful
        ]
        with tf.control_dependencies(done):
            text = tf.numpy_function(self.serialize, [], tf.string)
        return dict.fromkeys(tensors, tf.reshape(text, []))

    def deserialize(self, string_value: str) -> None:
        """Takes the totals from `serialize`, or raises ValueError if they are of other leaves."""
        saved = json.loads(string_value)
        expected = {each.leaf.path: each.leaf.size for each in self.moments.values()}
        found = {path: len(mean) for path, (_, mean, _) in saved.items()}
        # A mask beside the observation moves its leaves one level down.
        ours, theirs = (
            [
                (path.replace("observation/observation", "observation", 1), n)
                for path, n in x.items()
            ]
            for x in (expected, found)
        )
        if ours != theirs:
            raise ValueError(
                f"checkpoint: expected statistics of the sizes {expected}, found {found}. Restore "
                "it into an env with the observation space that it was saved from."
            )
        for moments, (count, mean, squares) in zip(
            self.moments.values(), saved.values(), strict=True
        ):
            moments.set((count, np.array(mean), np.array(squares)))
        self.was_restored = True


@contextmanager
def paused_statistics(env: object) -> Iterator[list[str]]:
    """Keeps all statistics inside the env as they are for the block, and gives them as text."""
    try:
        yield in_each_layer(env, partial(pause_statistics, is_paused=True))
    finally:
        in_each_layer(env, partial(pause_statistics, is_paused=False))


@contextmanager
def own_statistics(caller: str, policy: Policy, env: Any) -> Iterator[None]:
    """Holds the env to the statistics that the policy was trained with, or raises ValueError.

    A live policy names them in its specs. One that `PolicySaver` saved has a copy, which the env
    uses for the block.
    """
    specs = getattr(getattr(policy, "time_step_spec", None), "observation", ())
    saved = saved_statistics(policy := getattr(policy, "_policy", policy))
    own = saved or ((named := statistics_named_in(specs)) and named.serialize())
    if not saved and named and not named.was_restored and _was_restored(policy):
        raise ValueError(
            f"{caller}: the policy comes from a checkpoint with no statistics, and was built for "
            "normalize=True. If it was trained so, restore the adapted env from its checkpoint "
            "too. Otherwise adapt without normalize."
        )
    adapted = [x for x in envs_inside(env) if inherits(x, "tfa_bridge", "AdaptedEnvironment")]
    with paused_statistics(env) as found:
        if saved and len(found) == len(adapted) == 1:
            _require_counted(caller, [saved])
            stream = adapted[0]._stream
            lent = Statistics(stream.plan.new_moments())
            lent.deserialize(saved)
            before, stream.moments = stream.moments, lent.moments
            try:
                yield
            finally:
                stream.moments = before
            return
        if problem := _mismatch(policy, specs, own, env, found):
            raise ValueError(f"{caller}: {problem}. {_FIX}")
        _require_counted(caller, found)
        yield


def _mismatch(policy: Policy, specs: Nest, own: str | None, env: Any, found: list[str]) -> str:
    """Says why the statistics `found` in the env are not the policy's `own`, if they are not."""
    is_marked = statistics_named_in(env.observation_spec()) is not None
    if is_marked and not found:
        return (
            "this env has normalize=True in other processes, where its statistics are out of reach"
        )
    if own and not found:
        return "the policy was built for normalize=True, and this env has no statistics"
    if own:
        is_same = all(text == own for text in found)
        return "" if is_same else "the policy was built on an env with other statistics than this"
    if is_marked and isinstance(policy, TFPolicy):
        return "this env has normalize=True, and the policy was built on an env without it"
    # Otherwise only the bounds can tell, as for a policy that PolicySaver saved without statistics.
    for leaf, other in paired("observation", specs, env.observation_spec()):
        if other is None or other.shape != leaf.shape:
            continue
        if (_is_normalized(leaf) & ~_is_normalized(other)).any():
            return (
                f"the policy was built for {leaf.path} from {-LIMIT} to {LIMIT}, as normalize=True "
                "gives it, and this env has other bounds"
            )
        if found and (_is_normalized(other) & ~_is_normalized(leaf)).any():
            return f"this env has normalize=True, and the policy has other bounds for {leaf.path}"
    return ""


def _was_restored(policy: Policy) -> bool:
    """Tells whether a checkpoint was read into the policy, or into one that it wraps."""
    parts = (x for x in (policy, *getattr(policy, "submodules", ())) if isinstance(x, TFPolicy))
    return any(getattr(part, "_self_update_uid", -1) >= 0 for part in parts)


def _is_normalized(leaf: Leaf) -> np.ndarray:
    """Marks the elements whose dtype and bounds are those that normalising gives."""
    return np.asarray((leaf.low == -LIMIT) & (leaf.high == LIMIT) & (leaf.dtype == np.float32))


def _require_counted(caller: str, texts: list[str]) -> None:
    if any(not count for text in texts for count, *_ in json.loads(text).values()):
        raise ValueError(
            f"{caller}: the statistics of normalize=True have seen no observation, so they are not "
            f"those of a trained policy. {_FIX} Restore that env from its checkpoint, or for an "
            "untrained policy reset it once."
        )
