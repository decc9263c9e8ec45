"""The public functions. They are known to gin at once, and load TensorFlow only when called."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import gin

from . import _agents
from ._agents import AdaptOptions
from ._episodes.options import BatchOptions, EnvOptions, Wrappers
from ._options import takes

if TYPE_CHECKING:
    from multiprocessing.pool import ThreadPool

    from tf_agents.environments import PyEnvironment, TFEnvironment

    from ._agents.adapted import AdaptedEnvironment
    from ._agents.policies import Policy
    from ._agents.results import Evaluation
    from ._envs.as_gymnasium import GymnasiumEnv
    from ._envs.base import BridgeEnvironment
    from ._envs.batch import BatchEnvironment
    from ._envs.tf_env import BridgeTFEnvironment
    from ._spaces.describe import MaxSize

_Function = TypeVar("_Function", bound=Callable[..., Any])
EnvMaker = str | Callable[..., Any]


def _configurable(function: _Function) -> _Function:
    # Not under the name "suite_gym": that would make users' bindings for the stock one ambiguous.
    with gin.unlock_config():
        return cast(_Function, gin.configurable(module="tfa_bridge")(function))


def _with_bindings_of_wrap_env(function: _Function) -> _Function:
    """Makes gin's bindings for `wrap_env` the defaults of a function that calls it."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = {k: v for k, v in gin.get_bindings(wrap_env).items() if k in signature.parameters}
        return function(**{**bound, **signature.bind_partial(*arguments, **keywords).arguments})

    return cast(_Function, call)


def _time_limit(env: PyEnvironment, duration: int) -> PyEnvironment:
    """Stands for `wrappers.TimeLimit`, which cannot be named without importing TensorFlow."""
    from tf_agents.environments import wrappers

    return wrappers.TimeLimit(env, duration)


@_configurable
@takes(EnvOptions)
def wrap_env(
    gym_env: Any,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    time_limit_wrapper: Callable[[PyEnvironment, int], PyEnvironment] = _time_limit,
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[Any, Any] | None = None,
    auto_reset: bool = True,
    render_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> BridgeEnvironment:
    """Makes a PyEnvironment of any Gym or Gymnasium env; a batched one of a vector env.

    Args:
        gym_env: An instance, of any generation of the API. It may also be a dm_env, a PettingZoo
            parallel env, or with `opponent` a PettingZoo game by turns.
        discount: The discount of every step but a termination, whose discount is 0.
        max_episode_steps: Truncates episodes after this many steps. None or 0 adds no limit.
        gym_env_wrappers: Applied to `gym_env` first, in order.
        time_limit_wrapper: Called with the PyEnvironment and `max_episode_steps`.
        env_wrappers: Applied to the PyEnvironment last, in order.
        auto_reset: Whether the step after LAST resets the env.

    Returns:
        A `GymWrapper`, a `TimeLimit` around one, or for a vector env or a parallel game a
        `BatchEnvironment`; inside any `env_wrappers`.

    Raises:
        TypeError: `gym_env` is no env.
        ValueError: An option is wrong, or the env cannot be made to follow it.
        SpaceError: A space cannot be turned into specs.

    Example:
        >>> import gymnasium, tfa_bridge
        >>> env = tfa_bridge.wrap_env(gymnasium.make("MountainCar-v0"), max_episode_steps=1)
        >>> _ = env.reset()
        >>> step = env.step(0)
        >>> bool(step.is_last()), float(step.discount)  # a time-out keeps its discount
        (True, 1.0)
    """
    from ._envs.assembly import apply_wrappers, assemble
    from ._sources.apis import require_gym_env
    from ._sources.gym_wrappers import apply_gym_wrappers
    from ._sources.layers import is_tf_agents_env

    shape = EnvOptions(
        max_episode_steps=max_episode_steps,
        spec_dtype_map=spec_dtype_map,
        render_kwargs=render_kwargs,
        **options,
    )
    env = gym_env
    if isinstance(env, (type, str)) or is_tf_agents_env(env):
        require_gym_env(env)  # of anything else, a wrapper may yet make a Gym env
    env = apply_gym_wrappers(env, gym_env_wrappers)
    custom_limit = None if time_limit_wrapper is _time_limit else time_limit_wrapper
    env = assemble(env, shape, discount, auto_reset, custom_limit, wrapped=gym_env)
    return cast("BridgeEnvironment", apply_wrappers(env, env_wrappers))


@_configurable
@_with_bindings_of_wrap_env
@takes(EnvOptions)
def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[Any, Any] | None = None,
    gym_kwargs: Mapping[str, Any] | None = None,
    render_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> BridgeEnvironment:
    """Makes a registered env and wraps it, looking in Gymnasium first and then in legacy Gym.

    Args:
        environment_name: An id, or "module:id" to import the module that registers it.
        max_episode_steps: Replaces the registered limit; 0 removes it.
        gym_kwargs: Passed to the env's constructor.

    The other arguments are those of `wrap_env`.

    Returns:
        What `wrap_env` does.

    Raises:
        ValueError: No library has the id. The message lists near matches.

    Example:
        >>> import tfa_bridge
        >>> env = tfa_bridge.load("CartPole-v1")
        >>> env.reset().observation.shape, env.duration
        ((4,), 500)
    """
    return load_with(
        wrap_env,
        ("gymnasium", "gym"),
        environment_name,
        max_episode_steps,
        gym_kwargs,
        discount=discount,
        gym_env_wrappers=gym_env_wrappers,
        env_wrappers=env_wrappers,
        spec_dtype_map=spec_dtype_map,
        render_kwargs=render_kwargs,
        **options,
    )


def load_with(
    wrap: Callable[..., BridgeEnvironment],
    libraries: tuple[str, ...],
    environment_name: str,
    max_episode_steps: int | None = None,
    gym_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> BridgeEnvironment:
    """Makes a registered env, looking in `libraries` in turn, and wraps it with `wrap`."""
    from ._install.loading import require_tf_agents
    from ._sources.registry import find_recipe

    require_tf_agents()
    recipe = find_recipe(
        environment_name,
        gym_kwargs,
        max_episode_steps,
        libraries=libraries,
        keep_registered_limit=bool(options.get("gym_env_wrappers")),
    )
    return wrap(recipe(), max_episode_steps=recipe.limit, **options)


@_configurable
@takes(BatchOptions)
def load_batch(
    id_or_factory: EnvMaker | Sequence[EnvMaker],
    num_envs: int | None = None,
    *,
    seed: int | Sequence[int] | None = None,
    **options: Any,
) -> BatchEnvironment:
    """Makes a batched PyEnvironment whose lanes each behave as `load`'s env would.

    Args:
        id_or_factory: An id, or a class or function that makes a new env at each call; or a list
            with one for each env. The envs may also be PyEnvironments, dm_envs, PettingZoo
            parallel envs, which have a lane for each agent, or with `opponent` games by turns.
        num_envs: How many envs. A list needs none.
        seed: Env i gets `seed + i`, or `seed[i]`.

    Returns:
        A `BatchEnvironment`, inside any `env_wrappers`. Close it to end its workers.

    Raises:
        TypeError: A factory is no function, or cannot be sent to a worker.
        ValueError: A count is wrong, or the envs differ in their spaces.

    Example:
        >>> import tfa_bridge
        >>> batch = tfa_bridge.load_batch("CartPole-v1", 3, seed=0)
        >>> batch.reset().observation.shape
        (3, 4)
        >>> batch.step([0, 1, 0]).reward.tolist()
        [1.0, 1.0, 1.0]
    """
    from ._batches.opening import open_lanes
    from ._envs.assembly import apply_wrappers
    from ._envs.batch import BatchEnvironment
    from ._episodes.opponents import Held, as_opponent

    if opponent := as_opponent(options.get("opponent")):
        options["opponent"] = Held(opponent.name)
    chosen = BatchOptions(**options)
    lanes = open_lanes(id_or_factory, num_envs, chosen)
    try:
        env = BatchEnvironment(lanes, chosen.discount, opponent=opponent)
        env.seed(seed)
        return cast(BatchEnvironment, apply_wrappers(env, chosen.env_wrappers))
    except BaseException:
        lanes.close()
        raise


def spec_from_gym_space(
    space: Any,
    dtype_map: Mapping[Any, Any] | None = None,
    simplify_box_bounds: bool = True,
    name: str | None = None,
    *,
    max_size: MaxSize = None,
) -> Any:
    """Gives the nest of BoundedArraySpecs for any Gym or Gymnasium space.

    Args:
        space: A space of either library, or one given to `register_space`.
        dtype_map: The spec dtype for each class of space, from either library.
        simplify_box_bounds: Whether bounds that all elements share become scalars.
        name: The name of the spec, and the start of its children's names.
        max_size: As in `wrap_env`.

    Returns:
        One spec, or for a Dict or a Tuple an OrderedDict or a tuple of them.

    Raises:
        SpaceError: The space is unknown, or needs a `max_size`.

    Example:
        >>> import gymnasium, tfa_bridge
        >>> spec = tfa_bridge.spec_from_gym_space(gymnasium.spaces.MultiDiscrete([2, 5]))
        >>> spec.minimum.tolist(), spec.maximum.tolist()
        ([0, 0], [1, 4])
    """
    from ._envs.base import specs_of
    from ._spaces.describe import SpaceOptions, describe

    codec = describe(space, name or "", SpaceOptions(dtype_map, max_size))
    return specs_of(codec.structure, simplify=simplify_box_bounds)


def validate_py_environment(
    environment: PyEnvironment | TFEnvironment,
    episodes: int = 5,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    *,
    seed: int | None = None,
    max_steps: int = 100_000,
) -> None:
    """Runs random episodes, and raises ValueError at the first time step that breaks the specs.

    Args:
        environment: A PyEnvironment or a TFEnvironment, batched or not.
        episodes: How many episodes must end, over all lanes.
        observation_and_action_constraint_splitter: Gives (observation, mask); masked actions are
            not taken.
        seed: Seeds the actions and the env.
        max_steps: Gives up when no episode ends for this many steps.

    Returns:
        None, if every time step fits.

    Raises:
        TypeError: The env is not one of TF-Agents'.
        ValueError: A time step breaks the specs, or no episode ends. The message names the place.

    Example:
        >>> import tfa_bridge
        >>> tfa_bridge.validate_py_environment(tfa_bridge.load("CartPole-v1"), seed=0)
    """
    from ._envs.validation import validate

    validate(environment, episodes, observation_and_action_constraint_splitter, seed, max_steps)


def to_tf_env(env: Any, *, isolation: bool | ThreadPool = False) -> BridgeTFEnvironment:
    """Makes a TFEnvironment, as stock's `TFPyEnvironment` does, but a faster one.

    Args:
        env: Anything that `wrap_env` takes or returns, or a function that makes it.
        isolation: Makes the env on a thread of its own, and runs every call to it there. As in
            `TFPyEnvironment`, it may also be the ThreadPool to use.

    Returns:
        A `BridgeTFEnvironment`, which is always batched. A TFEnvironment comes back as it is.

    Raises:
        SpaceError: The observation is empty, or a Dict's keys cannot be sorted.

    Example:
        >>> import tfa_bridge
        >>> tf_env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
        >>> tf_env.reset().observation.shape
        TensorShape([1, 4])
    """
    from ._envs.tf_env import as_tf_env

    return as_tf_env(env, wrap_env, isolation)


def to_gymnasium(py_env: PyEnvironment, *, render_mode: str | None = None) -> GymnasiumEnv:
    """Gives a Gymnasium env for an unbatched PyEnvironment.

    LAST with discount 0 is a termination, and any other LAST a truncation.

    Args:
        py_env: An unbatched PyEnvironment.
        render_mode: The mode in which the result's `render()` draws.

    Returns:
        A `GymnasiumEnv`, whose `py_env` is the env that was given.

    Raises:
        TypeError: The env is batched, or no PyEnvironment.

    Example:
        >>> import tfa_bridge
        >>> env = tfa_bridge.to_gymnasium(tfa_bridge.load("CartPole-v1"))
        >>> observation, info = env.reset(seed=0)
        >>> env.step(1)[1:4]
        (1.0, False, False)
    """
    from ._envs.as_gymnasium import GymnasiumEnv

    return GymnasiumEnv(py_env, render_mode)


@takes(AdaptOptions)
def adapt(env: PyEnvironment, agent: str, **options: Any) -> AdaptedEnvironment:
    """Fits an env to a stock agent and its stock networks. Print the result to see what changed.

    An action mask from the info or from `action_masks()` moves into the observation. To look for
    one, it resets an env with discrete actions that has not started; a seed is kept for the next.

    Args:
        env: A PyEnvironment, batched or not.
        agent: "dqn", "c51", "ppo", "reinforce", "sac", "td3" or "ddpg".

    Returns:
        An `AdaptedEnvironment`.

    Raises:
        TypeError: The env is no PyEnvironment.
        ValueError: An option is wrong, or the env is adapted already, or the agent cannot fit or
            could not obey the mask. The message lists the agents that can.

    Example:
        >>> import tfa_bridge
        >>> env = tfa_bridge.adapt(tfa_bridge.load("Pendulum-v1"), "dqn", bins=5)
        >>> int(env.action_spec().maximum), env.to_env_action(4).tolist()
        (4, [2.0])
    """
    return _agents.adapt_env(env, agent, AdaptOptions(**options))


def evaluate(
    policy: Policy,
    env: PyEnvironment | TFEnvironment,
    episodes: int = 10,
    *,
    seed: int | None = None,
    video: bool = False,
    max_steps: int = 100_000,
    info_keys: str | Sequence[str] = (),
) -> Evaluation:
    """Resets the env and plays whole episodes with a policy.

    Args:
        policy: A TF policy or a Python policy; what `PolicySaver` or `export_policy` wrote, as a
            folder or loaded; a function from one observation to one action; or "random", which
            obeys the env's mask. An export and "random" act on the env inside `adapt`.
        env: A PyEnvironment or a TFEnvironment, batched or not.
        episodes: How many in all. The lanes of a batch get equal shares.
        seed: Seeds the env, and the random choices of a TF policy or of "random".
        video: Records the first episode, which a notebook then shows.
        max_steps: An episode that has not ended after this many steps is an error.
        info_keys: Keys to gather from the info of each episode's last step, such as "is_success".

    Returns:
        An `Evaluation`, with a return and a length for each episode.

    Raises:
        TypeError: The policy or the env is of no known kind.
        ValueError: A count is wrong, the policy was built for other specs or statistics, or
            no episode ended with one of `info_keys`.
        RuntimeError: An episode did not end within `max_steps`, or the env gave a NaN.

    Example:
        >>> import tfa_bridge
        >>> env = tfa_bridge.load("MountainCar-v0")
        >>> tfa_bridge.evaluate("random", env, episodes=2).returns.tolist()
        [-200.0, -200.0]
    """
    return _agents.evaluate(
        policy, env, episodes, seed, video, max_steps, info_keys, is_seed_promised=True
    )


def export_policy(
    policy: Policy, env: PyEnvironment | TFEnvironment, folder: str | os.PathLike[str]
) -> None:
    """Writes a model from the env's own observations to its own actions.

    The model needs only its runtime: TensorFlow, ONNX Runtime or LiteRT. It is compared with the
    policy on sample observations before it is written.

    Args:
        policy: A TF policy, such as `agent.policy`, or one that `PolicySaver` saved.
        env: The adapted env that the policy was built for, or its TF env.
        folder: A path, or a URL that `tf.io.gfile` can write. One that ends in `.onnx` or
            `.tflite` becomes a file of that format, and any other a SavedModel's folder. It
            appears only when it is whole, and an earlier export there stays whole until then.

    Returns:
        None.

    Raises:
        TypeError: The policy or the env is of no known kind.
        ValueError: The policy does not fit the env or its statistics, the format cannot hold it,
            the model acts otherwise than the policy, or the place holds something else.
        ImportError: An ONNX file is asked for without the extra `onnx`.
        OSError: The place cannot be written.

    Example:
        >>> import tempfile, tfa_bridge, tensorflow as tf
        >>> from tf_agents.networks.q_network import QNetwork
        >>> from tf_agents.policies.greedy_policy import GreedyPolicy
        >>> from tf_agents.policies.q_policy import QPolicy
        >>> env = tfa_bridge.to_tf_env(tfa_bridge.adapt(tfa_bridge.load("CartPole-v1"), "dqn"))
        >>> network = QNetwork(env.observation_spec(), env.action_spec())
        >>> policy = GreedyPolicy(QPolicy(env.time_step_spec(), env.action_spec(), network))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tfa_bridge.export_policy(policy, env, folder)
        ...     model = tf.saved_model.load(folder)
        >>> action, state = model.act(tf.zeros([1, 4]), model.initial_state(1))
        >>> action.shape
        TensorShape([1])
    """
    _agents.export_policy(policy, env, folder)
