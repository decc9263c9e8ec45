"""Where a run's variables are held."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import tensorflow as tf
from tensorflow.python.eager import context

from .._agents import AdaptedEnvironment
from .._install.native_logs import held_native_logs
from .._spaces import nest
from .algorithms import Algorithm
from .dense import MOST_WEIGHTS


def device_for(settings: Algorithm, env: AdaptedEnvironment) -> AbstractContextManager[object]:
    """Gives the scope in which to make all of an agent's variables. It can be entered again.

    A small network stays on the CPU, since each call to a GPU would cost more than its arithmetic.
    A large one goes to the first GPU if there is one, and the user's own `tf.device` wins.
    """
    with held_native_logs():
        gpus = tf.config.list_logical_devices("GPU")
    if context.context().device_name or tf.distribute.has_strategy():
        return nullcontext()
    plan = env._plan.observations
    sizes = sum(leaf.size for leaf in nest.leaves(plan.outer)), *settings.layers
    is_large = plan.channels or sum(a * b for a, b in pairwise(sizes)) > MOST_WEIGHTS
    scope: AbstractContextManager[object] = tf.device(
        gpus[0].name if gpus and is_large else "CPU:0"
    )
    return scope
