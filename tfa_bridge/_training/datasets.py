"""`load_episodes`: logged episodes as a dataset, for a loop of one's own."""

from collections.abc import Iterator

import numpy as np

from . import loading  # noqa: F401  # isort: skip  # it comes before any import of TensorFlow

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from .._agents import AdaptedEnvironment
from .._envs.batch import BatchOfOne
from .._sources.layers import all_layers, holds_adapted, is_py_env, is_tf_agents_env
from .._spaces.errors import show
from .calls import batched, byte_size
from .logged import Episodes

_CHUNK_BYTES = 2**20


def load_episodes(data: object, env: PyEnvironment | TFEnvironment) -> tf.data.Dataset:
    """Turns logged episodes into the Trajectory rows that a driver would have collected.

    Each episode goes through the env's codecs, its rule for time-outs and any transforms of
    `adapt`, and is followed by its boundary row. One that just stops counts as timed out. With
    `normalize=True`, the observations are added to the env's statistics.

    Args:
        data: A Minari dataset or its local id, or an iterable of dicts with the columns
            `observations` (one more than the steps), `actions`, `rewards`, `terminations` and
            `truncations`. What the env takes from the info, such as a mask, goes into `infos`.
        env: What `load`, `wrap_env`, `load_batch`, `adapt` or `to_tf_env` returned, or any other
            PyEnvironment. It is neither reset nor stepped.

    Returns:
        A dataset of unbatched rows in their order, with no `policy_info`.

    Raises:
        TypeError: The data or the env is of no known kind.
        ValueError: A column has the wrong length, or a value is outside its space, not finite or
            forbidden by the mask. The message names the episode, the step and the column.
        ImportError: An id is given without the extra `minari`.

    Example:
        >>> import tfa_bridge
        >>> episode = {"observations": [0, 4, 5], "actions": [1, 2], "rewards": [0, 0]}
        >>> episode |= {"terminations": [False, True], "truncations": [False, False]}
        >>> rows = tfa_bridge.load_episodes([episode], tfa_bridge.load("FrozenLake-v1"))
        >>> [(int(row.observation), float(row.discount)) for row in rows]
        [(0, 1.0), (4, 0.0), (5, 1.0)]
    """
    episodes = Episodes(data, py_env := _py_env(env))
    episodes.add_to_statistics()
    step = py_env.time_step_spec()
    fields = step.observation, py_env.action_spec(), (), step.step_type, step.reward, step.discount
    spec = tensor_spec.from_spec(Trajectory(step.step_type, *fields))
    size = max(_CHUNK_BYTES // sum(map(byte_size, batched(spec))), 1)

    def chunks() -> Iterator[tuple[np.ndarray, ...]]:
        for start in range(0, len(episodes), size):
            yield tuple(episodes.rows(np.arange(start, min(start + size, len(episodes)))))

    signature = tuple(tf.TensorSpec([None, *x.shape], x.dtype) for x in batched(spec))
    flat = tf.data.Dataset.from_generator(chunks, output_signature=signature)
    rows = flat.map(
        tf.autograph.experimental.do_not_convert(lambda *x: tf.nest.pack_sequence_as(spec, x))
    )
    return rows.unbatch().apply(tf.data.experimental.assert_cardinality(len(episodes)))


def _py_env(env: object) -> PyEnvironment:
    """Finds the env whose specs the rows have, under a TF env and a batch of one."""
    layers = [*filter(is_py_env, all_layers(env))] if is_tf_agents_env(env) else []
    if not layers:
        raise TypeError(
            f"env: expected a PyEnvironment, found {show(env)}. Pass what load or wrap_env "
            "returned, adapted if the agent needs that."
        )
    outer = next(x for x in layers if not isinstance(x, BatchOfOne))
    if holds_adapted(outer) and not isinstance(outer, AdaptedEnvironment):
        raise ValueError(
            f"env: {type(outer).__name__} lies around an adapted env, and its effect on logged "
            "episodes is unknown. Pass the adapted env itself."
        )
    return outer
