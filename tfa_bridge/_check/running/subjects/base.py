"""What the rollouts need from an env."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

from ...._episodes.codecs import Codecs
from ...._episodes.options import EnvOptions
from ...._sources import Source
from ...._spaces import nest
from ...._spaces.codec import Codec
from ...._spaces.describe import SpaceOptions, signature
from ...._spaces.errors import SpaceError
from ...._spaces.masks import Mask, find_mask
from ...report.model import Severity
from ..faults import ENV_ERRORS, Fault, Flag, crash, from_error
from ..literals import literal
from ..reproducers import ReplayTemplate


class Outcome(NamedTuple):
    observation: Any
    reward: Any = None
    terminated: Any = False  # a bool, or an array of them for a batch
    truncated: Any = False
    info: Any = None
    extra_observations: tuple[Any, ...] = ()  # single ones that a vector env's reset replaced
    starting: Any = None  # the lanes that start an episode, where some wait for the others


class Subject(ABC):
    """`call_*` run the user's code. `read_*` judge the result, and give None if it is unusable."""

    env: Any
    observations: Codec
    observation_leaves: Any
    actions: Codec
    mask: Mask | None
    reward_structure: Any
    limits: list[int]
    is_seedable: bool
    outer: tuple[int, ...] = ()
    is_native = False
    is_bandit = False  # every step is an episode, and shows the context of the next
    calls_between_episodes = 1  # in a lane of a batch

    @abstractmethod
    def call_reset(self, seed: int) -> Any: ...

    @abstractmethod
    def call_step(self, action: Any) -> Any: ...

    @abstractmethod
    def read_reset(self, result: Any, flag: Flag) -> Outcome | None: ...

    @abstractmethod
    def read_step(self, result: Any, flag: Flag) -> Outcome | None: ...

    @abstractmethod
    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        """`template`, with this env's way to reset and step."""

    @abstractmethod
    def describe_again(self) -> tuple[Any, Any]:
        """The leaves of the observation and of the action, as the env declares them now."""

    def decode(self, arrays: Any) -> Any:
        return self.actions.decode(arrays)

    def conclude(self, flag: Flag) -> None:  # noqa: B027
        """Reports what only shows over many episodes."""

    def has_reached_inner_limit(self) -> bool | None:
        """Whether a time limit among the env's wrappers has run out; None if that is not known."""
        return None

    def as_given(self, outcome: Outcome) -> tuple[Any, ...]:
        """The parts of the env's latest result by which a replay is seen to end the same way."""
        return outcome.observation, outcome.reward

    def find_mask(self, outcome: Outcome) -> tuple[str, Any] | None:
        return find_mask(outcome.observation, outcome.info)

    def check_spaces(self, flag: Flag) -> None:
        try:
            now = self.describe_again()
        except SpaceError as error:
            flag(from_error("space-invalid", error))
            return
        except ENV_ERRORS as error:
            flag(crash("observation_space", error, self.env))
            return
        for codec, structure in zip((self.observations, self.actions), now, strict=True):
            if signature(nest.leaves(codec.structure)) != signature(nest.leaves(structure)):
                message = "the space changed after the env was made"
                hint = "Set it once in __init__, large enough for every episode; specs are fixed."
                flag(Fault("space-invalid", "error", codec.path, message, hint, "changed"))


class SourceSubject(Subject):
    """An env behind a source. It is the pipeline's sink, and keeps the faults for `report`."""

    def __init__(self, source: Source, spaces: SpaceOptions, options: EnvOptions) -> None:
        self.env, self.outer, self.is_seedable = (
            source.env,
            source.outer,
            source.abilities.takes_seed,
        )
        self._source, self._spaces, self._options = source, spaces, options
        self.codecs = codecs = Codecs(source, spaces)
        self.observations, self.actions, self.mask = (
            codecs.observations,
            codecs.actions,
            codecs.mask,
        )
        self.observation_leaves = codecs.observations.structure
        self.reward_structure = codecs.rewards.structure
        limit = options.max_episode_steps
        self.limits = [limit] * bool(limit) + source.time_limits()
        self._faults: list[Fault] = []

    def fault(self, error: SpaceError) -> None:
        code = "api-invalid" if error.path == "step" else "flag-invalid"
        self._faults.append(from_error(code, error))

    def warning(self, error: SpaceError) -> None:
        self._faults.append(from_error("flag-invalid", error, "warning"))

    def report(self, flag: Flag) -> None:
        while self._faults:
            flag(self._faults.pop(0))

    def describe_again(self) -> tuple[Any, Any]:
        codecs = Codecs(self._source, replace(self._spaces, guessed_paths=[]))
        return codecs.observations.structure, codecs.actions.structure

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        options = self._options.reset_options
        code = None if options is None else literal(options)
        reset, step = self._source.replay_code(code and code.replace("{", "{{").replace("}", "}}"))
        template = replace(template, reset=tuple(reset), step=tuple(step), reset_options=code)
        return replace(template, seeds_globals=not self.is_seedable)


def api_fault(path: str, message: str, hint: str, severity: Severity = "error") -> Fault:
    return Fault("api-invalid", severity, path, message, hint, hint)
