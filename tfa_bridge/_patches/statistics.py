"""Keeps the statistics of `adapt(normalize=True)` with each policy that is built on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import tensorflow as tf

from .._sources.layers import envs_inside, is_tf_agents_env
from .changes import Replacement

# Both are names in users' checkpoints and SavedModels.
_LIVE, _SAVED = "_observation_statistics", "observation_statistics"


class NormalizedName(str):
    """The name of a spec whose values are normalised. It equals the plain name.

    The name is the one part of a spec that TF-Agents hands on as it is, from an env to a policy.
    """

    statistics: Any  # a `PythonState`


class _Holder(tf.__internal__.tracking.AutoTrackable):
    """Shows a `PythonState` to checkpoints, and not to SavedModels, which cannot load one."""

    def __init__(self, statistics: object) -> None:
        self.statistics = statistics

    def _trackable_children(self, save_type: str = "checkpoint", **_: object) -> dict[str, object]:
        return {"statistics": self.statistics} if save_type == "checkpoint" else {}


def statistics_named_in(specs: object) -> Any:
    """Gives the statistics by which the values of these specs are normalised, or None."""
    names = (getattr(spec, "name", None) for spec in tf.nest.flatten(specs))
    return next((name.statistics for name in names if isinstance(name, NormalizedName)), None)


def saved_statistics(model: object) -> str | None:
    """Gives the statistics in a loaded `PolicySaver` model as text, if it has any."""
    variable = getattr(model, _SAVED, None)
    with tf.init_scope():
        return None if variable is None else str(variable.numpy().decode())


def _lacks_statistics(policy: Any, env: Any) -> bool:
    """Tells whether an env would give a policy other values than it was built for."""
    from tf_agents.policies import TFPolicy, random_tf_policy

    inner = getattr(policy, "_policy", policy)  # of a Python policy around a TF one
    if isinstance(inner, random_tf_policy.RandomTFPolicy):
        return False
    own = statistics_named_in(getattr(policy, "time_step_spec", None))
    if not own and not saved_statistics(inner):
        is_built_here = isinstance(inner, TFPolicy) and is_tf_agents_env(env)
        return is_built_here and statistics_named_in(env.observation_spec()) is not None
    layers = filter(is_tf_agents_env, envs_inside(env))
    found = {statistics_named_in(layer.observation_spec()) for layer in layers} - {None}
    return found != {own} if own else not found


def changes() -> Iterator[Replacement]:
    """Puts the statistics into a policy's checkpoints, and into what `PolicySaver` writes.

    A driver is refused a policy and an env that have different ones.
    """
    from tf_agents.drivers.driver import Driver
    from tf_agents.policies import PolicySaver, TFPolicy

    stock_init, stock_lookup = TFPolicy.__init__, TFPolicy._lookup_dependency

    @wraps(stock_init)
    def init(self: Any, *arguments: Any, **keywords: Any) -> None:
        stock_init(self, *arguments, **keywords)
        if (statistics := statistics_named_in(self._time_step_spec)) is not None:
            setattr(self, _LIVE, _Holder(statistics))

    def lookup(self: Any, name: str, *arguments: Any) -> Any:
        if name == _LIVE and statistics_named_in(self._time_step_spec) is None:
            raise ValueError(
                "checkpoint: this policy was trained with the statistics of normalize=True, and "
                "the one that it is restored into was built without. Build it on the specs of an "
                "env that is adapted with normalize=True."
            )
        return stock_lookup(self, name, *arguments)

    stock_driver = Driver.__init__

    @wraps(stock_driver)
    def driver(self: Any, *arguments: Any, **keywords: Any) -> None:
        stock_driver(self, *arguments, **keywords)
        if _lacks_statistics(self._policy, self._env):
            raise ValueError(
                f"{type(self).__name__}: the policy was built for other statistics of "
                "normalize=True than this env has, or only one of the two has any. Adapt one env, "
                "build the policy on its specs, and make any other with its for_evaluation()."
            )

    def with_statistics(stock: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stock)
        def save(self: Any, *arguments: Any, **keywords: Any) -> Any:
            holder = getattr(self._policy, "_all_assets", {}).get(_LIVE)
            if holder is not None and tf.executing_eagerly():
                text = holder.statistics.serialize()
                setattr(self._policy, _SAVED, tf.Variable(text, trainable=False))
            return stock(self, *arguments, **keywords)

        return save

    yield "drivers.driver", "Driver.__init__", driver
    yield "policies.tf_policy", "TFPolicy.__init__", init
    yield "policies.tf_policy", "TFPolicy._lookup_dependency", lookup
    for name in ("save", "save_checkpoint"):
        yield (
            "policies.policy_saver",
            f"PolicySaver.{name}",
            with_statistics(getattr(PolicySaver, name)),
        )
