"""Each kind of env behind one interface, the `Subject`, with the checks that all APIs share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._episodes.codecs import Codecs
from ..._episodes.options import EnvOptions
from ..._sources import Api, Refusal, Source
from ..._sources.apis import open_source
from ..._sources.layers import envs_inside, is_tf_agents_env
from ..._sources.results import Sink
from ..._spaces import nest
from ..._spaces.casting import EXACT_IN_FLOAT32
from ..._spaces.codec import Codec
from ..._spaces.describe import SpaceOptions, signature
from ..._spaces.errors import SpaceError, first_of, show
from ..._spaces.leaf import Leaf
from ..._spaces.masks import Allowed, FoundMask, Mask, require_flags
from ..._spaces.rewards import FLOAT32_MAX, as_float32, reward_array
from ..faults import Fault, from_error
from ..report.words import Severity
from ..reproducers import ReplayTemplate, literal

# Their wrappers and batches only hold the env that the user wrote.
_GYMNASIUM_LIBRARIES = ("tfa_bridge", "gymnasium", "stable_baselines3")
_WRAPPER_LIBRARIES = (*_GYMNASIUM_LIBRARIES, "gym", "tf_agents", "pettingzoo", "supersuit")


class Outcome(NamedTuple):
    """What one reset or step gave. For a batch, each flag is an array with one for each lane."""

    observation: Any
    reward: Any = None
    terminated: Any = False
    truncated: Any = False
    info: Any = None
    playing: Any = True  # whether it was a step of an episode, and no restart or idle step
    extra_observations: tuple[Any, ...] = ()  # of single lanes, such as their final ones
    agents: tuple[Any, ...] = ()  # in a game, whose each of those is


class Subject(ABC):
    """An env under test. Each method adds what it finds wrong to `faults`."""

    observations: Codec
    observation_leaves: Any
    actions: Codec
    mask: Mask | None
    reward_structure: Any
    limits: list[int]
    is_seedable = True
    is_native = False  # TF-Agents takes its values as they are, and no wrapper casts them
    stacks_lanes = False  # the batch is the checker's own, and only the lanes are the env's
    is_bandit = False  # every step is an episode, and shows the context of the next

    def __init__(self, env: Any, outer: tuple[int, ...]) -> None:
        self.env, self.outer, self.api = env, outer, _authors_api(env)
        self.faults: list[Fault] = []
        self.flag = self.faults.append

    @abstractmethod
    def reset(self, seed: int) -> Outcome | None:
        """Resets the env. None stands for a result that cannot be read."""

    @abstractmethod
    def step(self, action: Any) -> Outcome | None:
        """Gives the env an action in its own form. None stands for a result that cannot be read."""

    @abstractmethod
    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        """Adds this env's way to reset and step to the template of its reproducers."""

    @abstractmethod
    def describe_again(self) -> tuple[Any, Any]:
        """The leaves of the observation and of the action, as the env declares them now."""

    def decode(self, arrays: Any) -> Any:
        """Converts an action to the env's own form."""
        return self.actions.decode(arrays)

    def conclude(self) -> None:  # noqa: B027
        """Flags what only shows over many episodes."""

    def for_wrapping(self, options: EnvOptions) -> EnvOptions:
        """Adds to the options whatever else `wrap_env` needs for this env."""
        return options

    def as_given(self, outcome: Outcome) -> tuple[Any, ...]:
        """The parts of the env's latest result by which a replay is seen to end the same way."""
        return outcome.observation, outcome.reward

    def check_spaces(self) -> None:
        """Flags a space that is not what it was when the env was made."""
        for codec, now in zip(
            (self.observations, self.actions), self.describe_again(), strict=True
        ):
            if signature(nest.leaves(codec.structure)) != signature(nest.leaves(now)):
                message = "the space changed after the env was made"
                self.flag(Fault("space-invalid/changed", codec.path, message))

    def check_info(self, info: Any, call: str, severity: Severity = "warning") -> None:
        if not isinstance(info, Mapping):
            message = f"expected a dict from {call}, found {show(info)}"
            self.flag(Fault("info-invalid", "info", message, severity, variant=call))

    def reward_faults(self, reward: Any, outer: tuple[int, ...]) -> list[Fault]:
        """Lists what is wrong with a reward's structure, shape and values."""
        structure, faults = self.reward_structure, list[Fault]()
        is_plain = isinstance(structure, Leaf) and not structure.shape and not outer
        if is_plain and isinstance(reward, float) and abs(reward) <= EXACT_IN_FLOAT32:
            return faults
        try:
            parts = nest.flatten(structure, reward, "reward")
            for leaf, part in zip(nest.leaves(structure), parts, strict=True):
                if part is None:
                    fix = "Return 0.0 for no reward."
                    raise SpaceError("structure", leaf.path, "a number", "None", fix)
                array = reward_array(leaf, part, outer)
                if np.shape(part) != array.shape:
                    message = f"expected shape {array.shape}, found shape {np.shape(part)}"
                    faults.append(Fault("reward-invalid/extra-axis", leaf.path, message, "warning"))
                if not (fits := np.abs(array.astype(np.float64)) <= FLOAT32_MAX).all():
                    message = f"expected a finite float32, found {first_of(array, ~fits)}"
                    faults.append(Fault("reward-invalid/not-finite", leaf.path, message))
                else:
                    as_float32(array, leaf.path)
        except SpaceError as error:
            faults.append(from_error("reward-invalid", error))
        return faults

    @abstractmethod
    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        """Gives the action mask that goes with the latest outcome, wherever the env gives it."""

    def allowed(self, path: str, value: Any, ended: Any) -> Allowed | None:
        """Reads and checks a mask. None stands for one that cannot be read."""
        mask = self.mask
        assert mask is not None
        try:
            parts = mask.allowed(value, path, self.outer)
        except SpaceError as error:
            if value is not None or not np.all(ended):
                self.flag(from_error("mask-invalid", error))
            return None
        try:
            require_flags(mask.flatten(value, path), path)
        except SpaceError as error:
            self.flag(from_error("mask-invalid/values", error))
        if not all((part.any(axis=-1) | ended).all() for part in parts):
            message = "expected an allowed action while the episode runs, found none"
            self.flag(Fault("mask-invalid/empty", path, message))
        return parts

    def _stack_masks(self, lanes: Sequence[FoundMask | None]) -> FoundMask | None:
        """Gives one mask for a batch, which allows everything where a lane has none."""
        known = next((found for found in lanes if found and found[1] is not None), None)
        if (mask := self.mask) is None or known is None or not self.outer:
            return known
        with suppress(ValueError):  # `allowed` then says what is wrong with the first
            path, anything = known[0], np.ones_like(mask.flatten(known[1], known[0]))
            values = [found and found[1] for found in lanes]
            return path, np.stack(
                [anything if x is None else mask.flatten(x, path) for x in values]
            )
        return known


class SourceSubject(Subject, Sink):
    """An env behind one of the bridge's sources. It is the sink of the episode pipeline."""

    def __init__(self, source: Source, spaces: SpaceOptions, options: EnvOptions) -> None:
        super().__init__(source.env, source.outer)
        self._source, self._spaces, self._options = source, spaces, options
        self.is_seedable = source.abilities.takes_seed
        self.codecs = codecs = Codecs(source, spaces)
        self.observations, self.actions = codecs.observations, codecs.actions
        self.mask, self.reward_structure = codecs.mask, codecs.rewards.structure
        self.observation_leaves = codecs.observations.structure
        limit = options.max_episode_steps or 0
        self.limits = [limit] * bool(limit) + source.time_limits()

    def fault(self, error: SpaceError, severity: Severity = "error") -> None:
        kind = "api-invalid/step" if error.path == "step" else "flag-invalid"
        self.flag(from_error(kind, error, severity))

    def warning(self, error: SpaceError) -> None:
        self.fault(error, "warning")

    def describe_again(self) -> tuple[Any, Any]:
        codecs = Codecs(self._source, replace(self._spaces, guessed_paths=[]))
        return codecs.observations.structure, codecs.actions.structure

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        options = self._options.reset_options
        code = None if options is None else literal(options)
        reset, step = self._source.replay_code(code and code.replace("{", "{{").replace("}", "}}"))
        return replace(template, reset=tuple(reset), step=tuple(step), reset_options=code)


def _authors_api(env: Any) -> Api:
    """The API of the outermost layer that is no library's, since hints are for its author."""
    layers = [(layer, type(layer).__module__.partition(".")[0]) for layer in envs_inside(env)]
    own, library = next((pair for pair in layers if pair[1] not in _WRAPPER_LIBRARIES), layers[-1])
    with suppress(Refusal):
        if library not in _GYMNASIUM_LIBRARIES:
            return "py_environment" if is_tf_agents_env(own) else open_source(own).abilities.api
    if hasattr(env, "possible_agents"):
        return "pettingzoo_aec" if hasattr(env, "agent_iter") else "pettingzoo"
    return "gymnasium"
