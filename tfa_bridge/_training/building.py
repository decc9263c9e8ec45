"""What `train` and `load_run` share: putting an agent and its `Run` together."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment

from .._agents import AdaptedEnvironment, AdaptOptions, adapt_env
from .._install.quiet import without_false_alarms, without_logs
from .._patches.changes import replaced
from .._sources.global_random import borrowed_globals
from .._sources.targets import private_imports
from .._spaces import nest
from .._spaces.errors import show
from .algorithms import ALGORITHMS, Algorithm, Offline
from .algorithms.parts import AgentBuilder, Networks, Parts
from .calls import seeded_ops
from .devices import device_for
from .envs import EnvSource
from .run import Run, derived_seed

_OF_OUR_OPTIMIZER = "got a non-TF2 optimizer"  # a log line that no user can act on


@contextmanager
def leaving_no_trace(seed: int, *envs: object) -> Iterator[ExitStack]:
    """Lends the global generators and a file's imports for the block, and quiets false alarms."""
    with ExitStack() as closer:
        for context in (*map(private_imports, envs), *without_false_alarms()):
            closer.enter_context(context)
        closer.enter_context(without_logs(lambda text: _OF_OUR_OPTIMIZER in text, "absl"))
        closer.enter_context(borrowed_globals(derived_seed(seed, "globals")))
        # Keras seeds first weights from `random`, until `set_random_seed` gives it a generator.
        keras = sys.modules[tf.keras.backend.clear_session.__module__]
        closer.enter_context(replaced(keras._SEED_GENERATOR, "generator", random))
        yield closer


def require_function(name: str, function: object) -> None:
    """Raises TypeError for an argument that is given, and is no function."""
    if function is not None and not callable(function):
        raise TypeError(f"{name}: expected a function, found {show(function)}.")


def own_parts(network: Networks, build_agent: AgentBuilder | None) -> tuple[str, ...]:
    """Checks the arguments by which a call brings a network or an agent, and names those given."""
    require_function("build_agent", build_agent)
    if build_agent is not None and network is not None:
        raise ValueError("network: the agent from build_agent has its own. Pass one of the two.")
    return ("network",) * (network is not None) + ("build_agent",) * (build_agent is not None)


def adapted_for(agent: str, env: PyEnvironment, options: AdaptOptions) -> AdaptedEnvironment:
    """Adapts an env. An agent for logged episodes takes it as DQN or as SAC would."""
    if issubclass(ALGORITHMS[agent], Offline):
        floats = [spec.dtype.kind == "f" for spec in nest.leaves(env.action_spec())]
        if any(floats) and not all(floats) and not options.bins:
            raise ValueError(
                f"action: {agent} takes one that is all discrete or all continuous, and this one "
                "is both. Pass bins=5, say, to give each continuous element five values."
            )
        agent = "sac" if all(floats) and not options.bins else "dqn"
    return adapt_env(env, agent, options)


def new_run(
    title: str,
    env: AdaptedEnvironment,
    judges: Callable[[], EnvSource],
    settings: Algorithm,
    seed: int,
    folder: Path | None,
    network: Networks,
    build_agent: AgentBuilder | None,
) -> Run:
    """Builds an untrained agent on its device, with first weights that follow from the seed."""
    with (
        device_for(settings, env),
        seeded_ops(np.array([derived_seed(seed, "weights"), 0], np.int32)),
    ):
        parts = Parts(env, settings, network, build_agent)
        agent = parts.agent()
    return Run(title, agent, parts, judges, seed, folder)
