"""From what a user passes as `env` to batches for training and for evaluation."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, NamedTuple

from tf_agents.environments import PyEnvironment

from .._agents import has_joint_mask, offered_mask, refuse_foreign_statistics
from .._batches import Lanes
from .._envs.batch import BatchEnvironment
from .._envs.validation import seed_env
from .._episodes.opponents import RANDOM, Opponent
from .._episodes.options import OF_THE_MACHINE, EnvOptions
from .._episodes.seat import HasOpponentError, NoOpponentError
from .._front import load_batch, wrap_env
from .._sources import UnfitEnvError
from .._sources.apis import is_vector_env
from .._sources.apis.time_steps import is_bandit
from .._sources.copies import exact_copy
from .._sources.layers import (
    all_layers,
    envs_inside,
    from_metadata,
    holds_adapted,
    holds_seat,
    inner_time_limits,
    is_tf_agents_env,
    is_tf_env,
    tf_agents_layers,
)
from .._sources.targets import find_target, require_arguments
from .._spaces import nest
from .._spaces.describe import describe_observation
from .._spaces.images import channels_of
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .fingerprints import arguments_of, foreign_layers

_CHECKS = {"OrderEnforcing", "PassiveEnvChecker", "TimeLimit"}  # wrappers that change no value
_FOR_MAKING = (*OF_THE_MACHINE, "gym_kwargs")


class Facts(NamedTuple):
    """What one real env has shown of itself."""

    name: str
    observation: list[Leaf]
    action: list[Leaf]
    has_joint_mask: bool
    has_turns: bool
    time_limit: int | None
    made_with: dict[str, object]  # its wrappers, and the plain arguments that its layers keep

    @property
    def has_images(self) -> bool:
        """Whether a leaf of the observation is an image."""
        return any(channels_of(leaf) for leaf in self.observation if MASK_KEY not in leaf.path)


def resolved(env: object, options: Mapping[str, Any] | None) -> object:
    """Gives what a name such as "file.py:Env" stands for, once any `options` have its arguments."""
    if isinstance(env, str) and callable(env := find_target(env)) and options is not None:
        require_arguments(env, options.get("gym_kwargs") or {})
    return env


def seed_if_possible(env: PyEnvironment, seed: int) -> int | None:
    """Seeds an env with a seed that the user did not ask for. Gives None if it takes none."""
    with suppress(UnfitEnvError):
        seed_env(env, seed)
        return seed
    return None


class EnvSource:
    """Makes batches of one env, as often as they are needed, with its mask in the observation."""

    def __init__(
        self, env: object, options: Mapping[str, Any], uses_mask: bool, place: str = "env"
    ) -> None:
        self.options, self._place = dict(options), place
        self._given: Any = None  # a batch or a vector env that the caller made, and will close
        if is_tf_env(env):
            env = next((x for x in all_layers(env) if isinstance(x, PyEnvironment)), None)
            if env is None:
                raise TypeError(
                    f"{place}: expected an env that steps in Python, found a TFEnvironment made of "
                    "TensorFlow's ops. Train on it with TF-Agents' own drivers."
                )
        self._what: Any = env
        self._is_instance = hasattr(env, "reset") and not isinstance(env, type)
        if self._is_instance:
            self._given = env if _has_lanes(env) else None
            self._what = partial(_copy_of, env, place)
        self._is_list = isinstance(env, (list, tuple))
        self.lacks_opponent = False  # a game by turns, whose evaluations then get a random one
        self.plain_game: EnvSource | None = None  # takes an opponent, where this env has its own
        self.facts = self._look(uses_mask)

    def _look(self, uses_mask: bool) -> Facts:
        """Makes one env and resets it, since a mask in the info shows in no other way."""
        first = self._what[0] if self._is_list and self._what else self._what
        options: dict[str, Any] = {**self.options, "workers": None, "parallel": False}
        options["cluster"] = None
        made = self._given
        if made is None and callable(first):
            made = first(**options.pop("gym_kwargs", None) or {})
        self._is_batch = made is not None and _has_lanes(made)

        def wrap() -> PyEnvironment:
            if self._is_batch:
                return self._as_batch(made, options)
            return load_batch(first if made is None else lambda: made, 1, **options)

        with ExitStack() as closer:
            try:
                env = wrap()
            except NoOpponentError:
                self.lacks_opponent = True
                self.options["opponent"] = options["opponent"] = RANDOM
                env = wrap()
            except HasOpponentError:
                if self._place == "env":
                    raise
                for each in self.options, options:  # they were meant for the env to train on
                    each |= {"opponent": None, "seat": None}
                env = wrap()
            if self._given is None:
                closer.callback(env.close)
            self._require_trainable(env)
            made_with = _made_with(env, is_new=not self._is_instance)  # before any reset
            place = offered_mask(env) if uses_mask else None
            is_made = self._is_batch and is_tf_agents_env(made)  # `adapt` then adds the mask
            if place and not place.startswith("observation") and not is_made:
                spaces = EnvOptions(info_keys=options.get("info_keys", ())).info_spaces
                self.options["info_keys"] = options["info_keys"] = {**spaces, MASK_KEY: None}
                env = wrap()
                if made is None:
                    closer.callback(env.close)
            return _facts_of(env, bool(place), EnvOptions.of(options), made is None, made_with)

    def _require_trainable(self, env: PyEnvironment) -> None:
        refuse_foreign_statistics(self._place, env)
        for layer in filter(_normalizes_rewards, envs_inside(env)):
            raise ValueError(
                f"{self._place}: {type(layer).__name__} scales rewards by statistics that change, "
                "so no two scores could be compared. Take it off: train scales rewards itself, "
                "unless you pass normalize=False."
            )
        lane = _first_lane(env)[0]
        if holds_adapted(lane):
            raise ValueError(
                f"{self._place}: this env is adapted already, and its transforms could not be "
                "exported. Pass the env inside it; train takes adapt's options itself."
            )
        if is_bandit(lane):
            raise ValueError(
                f"{self._place}: expected an env with episodes, found a bandit. Train it with one "
                "of the agents in tf_agents.bandits."
            )

    def _as_batch(self, env: Any, options: Mapping[str, Any]) -> PyEnvironment:
        given = {
            k: v for k, v in options.items() if k not in _FOR_MAKING and (v or k == "discount")
        }
        if not is_tf_agents_env(env):
            return wrap_env(env, **given)
        if given := {k: v for k, v in given.items() if k != "late_start"}:  # it only allows
            raise ValueError(
                f"{', '.join(given)}: this batch is made already, so the option cannot reach it. "
                "Give it to load_batch, or pass train the env's id or class."
            )
        return env

    def for_training(
        self, lanes: int | None, default_lanes: int, closer: ExitStack, pool: Opponent | None
    ) -> PyEnvironment:
        """Makes the batch to train on. `closer` gets what must be closed afterwards."""
        if not self._is_batch:
            count = lanes if self._is_list else lanes or default_lanes
            options: dict[str, Any] = self.options | ({"opponent": pool} if pool else {})
            return closer.enter_context(closing(load_batch(self._what, count, **options)))
        env = self._as_batch(self._make() if self._given is None else self._given, self.options)
        if self._given is None:
            closer.callback(env.close)
        if lanes not in (None, env.batch_size) or any(
            map(self.options.get, ("workers", "cluster"))
        ):
            raise ValueError(
                f"lanes, workers, cluster: this env is a batch of {env.batch_size} already. Leave "
                "them out, or pass train the id or the class of a single env."
            )
        return env

    def for_evaluation(
        self, count: int, closer: ExitStack, changes: Mapping[str, object] = {}
    ) -> PyEnvironment:
        """Makes envs of their own, whose episodes are whole games. `changes` are to the options."""
        if changes and self.plain_game and self.options.get("opponent") is None:
            return self.plain_game.for_evaluation(count, closer, changes)
        options: dict[str, Any] = {**self.options, **changes}
        options |= {"terminal_on_life_loss": False, "cluster": None}
        if self._is_batch:
            return closer.enter_context(closing(self._as_batch(self._make(), options)))
        if not options.get("parallel"):
            options["workers"] = None
        return closer.enter_context(
            closing(load_batch(self._what, None if self._is_list else count, **options))
        )

    def _make(self) -> Any:
        return self._what(**self.options.get("gym_kwargs") or {})


def outliving_workers(env: PyEnvironment, closer: ExitStack) -> None:
    """Has a batch on a cluster replace the workers that die, until `closer` ends."""
    if lanes := lanes_of(env):
        lanes.replaces_workers = True
        closer.callback(setattr, lanes, "replaces_workers", False)


def lanes_of(env: PyEnvironment) -> Lanes | None:
    """Finds the lanes of the bridge's batch inside an env."""
    batches = (x for x in tf_agents_layers(env) if isinstance(x, BatchEnvironment))
    return next((batch._stepper.lanes for batch in batches), None)


def _normalizes_rewards(layer: object) -> bool:
    """Knows the wrappers of Gym, Gymnasium and Stable-Baselines3 by what they keep."""
    own = getattr(layer, "__dict__", {})
    return bool(own.get("return_rms", own.get("ret_rms")) and own.get("norm_reward", True))


def _has_lanes(env: Any) -> bool:
    return bool(env.batched) if is_tf_agents_env(env) else is_vector_env(env)


def _copy_of(env: object, place: str) -> object:
    try:
        return exact_copy(env)
    except Exception as error:
        fix = "Pass its class, or a function that makes one"
        raise TypeError(
            f"{place}: train needs several envs, and this one cannot be copied ({error}). {fix}"
            + (", or give evaluation its own with eval_env=." if _has_lanes(env) else ".")
        ) from error


def _facts_of(
    env: PyEnvironment,
    has_mask: bool,
    options: EnvOptions,
    is_by_id: bool,
    made_with: dict[str, object],
) -> Facts:
    inside, limit = _first_lane(env), options.max_episode_steps
    specs = [x.spec for x in inside if hasattr(getattr(x, "spec", None), "id")]
    if is_by_id and limit is None:
        limit = specs[0].max_episode_steps
    limits = [limit, *(each for layer in inside for each in inner_time_limits(layer))]
    # The class of each of PettingZoo's own games is raw_env.
    game = (has_turns := holds_seat(env)) and from_metadata(inside[-1], "name")
    return Facts(
        specs[0].id if specs else str(game or type(inside[-1]).__name__),
        nest.leaves(describe_observation(env).observation),
        nest.leaves(nest.describe_specs(env.action_spec(), "action")),
        has_mask and has_joint_mask(env),
        has_turns,
        min(filter(None, limits), default=None),
        made_with,
    )


def _made_with(env: PyEnvironment, is_new: bool) -> dict[str, object]:
    """Shows what a function or a registry has made the env with, which its name does not."""
    layers = [x for x in foreign_layers(_first_lane(env)[0]) if type(x).__name__ not in _CHECKS]
    arguments = {
        f"{'env' if layer is layers[-1] else 'wrapper'} arguments: {type(layer).__name__}.{name}": x
        for layer in (layers if is_new else ())
        for name, x, is_optional in arguments_of(layer)
        # Where the default is None, the env may have drawn the value itself.
        if isinstance(x, (int, float, str)) and not is_optional
    }
    return {"wrappers": [*dict.fromkeys(type(x).__name__ for x in layers)][:-1], **arguments}


def _first_lane(env: PyEnvironment) -> list[Any]:
    """Lists the envs and wrappers of a batch's first lane, as far as they are in this process."""
    lanes = getattr(env, "gym", None)
    return envs_inside(lanes[0] if isinstance(lanes, list) else env)
