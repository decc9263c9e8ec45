"""The env against TF-Agents' own test of its specs, and inside TF-Agents' TFPyEnvironment."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, TFEnvironment, TFPyEnvironment
from tf_agents.specs import array_spec

from ..._envs.assembly import assemble
from ..._envs.validation import first_mismatch
from ..._sources.tracebacks import brief, describe_exception
from ..._spaces import nest
from ..._spaces.errors import without_warnings
from ..faults import Fault, crash
from ..running.actions import ActionSpace
from ..running.context import Context
from ..subjects import Outcome
from ..subjects.native import NativeSubject

_VALIDATED_STEPS = 200
_VALIDATED_EPISODES = 3
_TF_STEPS = 3


def check_with_tf(context: Context) -> None:
    """Wraps the env, holds its time steps to its specs, and steps it eagerly and in a graph."""
    stage, env, seed = "wrap_env", context.env, context.settings.seed
    with without_warnings(), np.errstate(invalid="ignore"):  # stock casts inf to int
        try:
            if not context.subject.is_native:
                options = replace(
                    context.target.options, max_size=context.settings.max_size, late_start=True
                )
                env = assemble(env, context.subject.for_wrapping(options))
            with suppress(NotImplementedError, AttributeError):
                env.seed(seed)
            actions, tf_env = _allowed_actions(env, seed), env
            if not isinstance(env, TFEnvironment):
                stage = "TF-Agents' validator"
                _validate(env, actions)
                tf_env = TFPyEnvironment(env if env.batched else BatchedPyEnvironment([env], False))
            in_graph = tf.function(tf_env.step, autograph=False)
            batched = tf.constant if env.batched else lambda array: tf.constant(array[None])
            for step in (tf_env.step, in_graph):
                stage = "a step under tf.function" if step is in_graph else "an eager step"
                tf_env.reset()
                for _ in range(_TF_STEPS):
                    step(nest.map_leaves(batched, next(actions)))
        except SystemExit as error:
            context.add(crash("the TensorFlow check", error, context.env))
        except Exception as error:
            context.add(_failure(stage, error))


def _validate(env: Any, actions: Iterator[Any]) -> None:
    """Applies the test of TF-Agents' validator, which itself has no cap and obeys no mask."""
    outer = (env.batch_size,) if env.batched else ()
    spec = array_spec.add_outer_dims_nest(env.time_step_spec(), outer)
    time_step, episodes = env.reset(), 0
    for _ in range(_VALIDATED_STEPS):
        if not array_spec.check_arrays_nest(time_step, spec):
            found = first_mismatch(env, time_step)
            raise ValueError(f"{found.path}: {found.mismatch}" if found else "it breaks the spec")
        if (episodes := episodes + np.sum(time_step.is_last())) >= _VALIDATED_EPISODES:
            break
        time_step = env.step(next(actions))


def _allowed_actions(env: Any, seed: int) -> Iterator[Any]:
    subject, rng = NativeSubject(env), np.random.default_rng(seed)
    for action in ActionSpace(subject.action_leaves, subject.outer).random(seed):
        subject.time_step = env.current_time_step()
        found = subject.mask and subject.find_mask(Outcome(subject.time_step.observation))
        allowed = found and subject.allowed(*found, ended=True)
        yield subject.mask.obey(action, allowed, rng) if subject.mask and allowed else action


def _failure(stage: str, error: Exception) -> Fault:
    cause, case = describe_exception(error), ""
    if "scope name" in str(error):
        case = "/name"
    elif isinstance(error, tf.errors.OpError):
        lines = [x for x in error.message.splitlines() if "Error: " in x or "Exception: " in x]
        cause, case = brief(lines[0]) if lines else cause, "/op"
    return Fault(f"tf-failure{case}", "", f"{stage} failed: {cause}")
