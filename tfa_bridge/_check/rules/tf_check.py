"""The env under TF-Agents' own validator and its own TFPyEnvironment."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, TFEnvironment, TFPyEnvironment, utils

from ..._compat.patches import patch
from ..._envs.assembly import assemble
from ..._envs.base import Layer
from ..._envs.validation import first_mismatch
from ..._episodes.options import EnvOptions
from ..._spaces import nest
from ..._spaces.errors import BridgeWarning
from ..running.faults import Fault, brief, crash, describe_exception
from ..running.plans import ActionSpace
from ..running.rollouts import discard
from ..running.subjects.base import Outcome, Subject
from ..running.subjects.native import NativeSubject
from ..running.subjects.signals import read_mask

_VALIDATED_STEPS = 200
_TF_STEPS = 3


class _Enough(Exception):
    """TF-Agents' validator has no step cap of its own."""


class _Guided(Layer):
    """Takes the checker's seeded and allowed actions in place of the validator's."""

    def __init__(self, env: Any, actions: Iterator[Any]) -> None:
        super().__init__(env)
        self._actions = actions
        self._steps = 0

    def _step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps > _VALIDATED_STEPS:
            raise _Enough
        return self._env.step(next(self._actions))


def check_with_tf(subject: Subject, options: EnvOptions, seed: int) -> Fault | None:
    stage, env = "wrap_env", None
    # Patched, so that TF-Agents' own sampling faults are not blamed on the env.
    with warnings.catch_warnings(), patch():
        warnings.simplefilter("ignore", BridgeWarning)
        try:
            env = subject.env
            if not subject.is_native:
                env = assemble(env, options)
            with suppress(NotImplementedError, AttributeError):
                env.seed(seed)
            actions = _allowed_actions(env, seed)
            tf_env = env
            if not isinstance(env, TFEnvironment):
                stage = "TF-Agents' validator"
                with suppress(_Enough):
                    utils.validate_py_environment(_Guided(env, actions), episodes=3)
                tf_env = TFPyEnvironment(env if env.batched else BatchedPyEnvironment([env], False))
            in_graph = tf.function(tf_env.step, autograph=False)
            for step in (tf_env.step, in_graph):
                stage = "a step under tf.function" if step is in_graph else "an eager step"
                tf_env.reset()
                for _ in range(_TF_STEPS):
                    action = next(actions)
                    step(
                        nest.map_leaves(
                            lambda a: tf.constant(a if subject.outer else a[None]), action
                        )
                    )
        except SystemExit as error:
            return crash("the TensorFlow check", error, subject.env)
        except Exception as error:
            return _failure(stage, error, env)
    return None


def _allowed_actions(env: Any, seed: int) -> Iterator[Any]:
    subject = NativeSubject(env)  # the explorer's own knows only the masks of its last step
    structure = nest.describe_specs(env.action_spec(), "action")
    space, rng = ActionSpace(structure, subject.outer), np.random.default_rng(seed)
    for action in space.random(seed):
        info = None
        with suppress(Exception):  # the info is optional
            info = env.get_info()
        found = subject.find_mask(Outcome(env.current_time_step().observation, info=info))
        if found is not None and subject.mask is not None:
            allowed = read_mask(subject.mask, *found, subject.outer, True, discard)
            action = action if allowed is None else subject.mask.obey(action, allowed, rng)
        yield action


def _failure(stage: str, error: Exception, env: Any) -> Fault:
    cause = describe_exception(error)
    hint = "Mend any other error first; this may follow from it."
    if "does not match expected" in str(error):  # the validator's dump, put in a few words
        mismatch = first_mismatch(env, env.current_time_step())
        cause = (
            f"{mismatch.path}: {mismatch.mismatch}" if mismatch else "a time step breaks the spec"
        )
    elif "scope name" in str(error):
        hint = "TensorFlow names ops after Dict keys: use only letters, digits and _ . - in them."
    elif isinstance(error, tf.errors.OpError):
        reasons = [
            line
            for line in error.message.splitlines()
            if "Error: " in line or "Exception: " in line
        ]
        cause = brief(reasons[0]) if reasons else cause
        hint += (
            " Under tf.function, the env may be called from another thread. If it is tied to one, "
            "use tfa_bridge.to_tf_env(factory, isolation=True)."
        )
    return Fault("tf-failure", "error", "", f"{stage} failed: {cause}", hint)
