"""What the rollouts need from an env."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...._spaces import nest
from ...._spaces.codec import Codec
from ...._spaces.describe import signature
from ...._spaces.errors import SpaceError
from ...._spaces.masks import MASK_KEY
from ...report.model import Severity
from ..faults import Fault, Flag, from_error
from ..reproducers import ReplayTemplate


class Outcome(NamedTuple):
    observation: Any
    reward: Any = None
    terminated: Any = False  # a bool, or an array of them for a batch
    truncated: Any = False
    info: Any = None
    extra_observations: tuple[Any, ...] = ()  # single ones that a vector env's reset replaced


class Subject(ABC):
    """`call_*` run the user's code. `read_*` judge the result, and give None if it is unusable."""

    env: Any
    observations: Codec
    actions: Codec
    reward_structure: Any
    limits: list[int]
    is_seedable: bool
    outer: tuple[int, ...] = ()
    is_native = False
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

    def find_mask(self, outcome: Outcome) -> tuple[str, Any] | None:
        for path, holder in (("observation", outcome.observation), ("info", outcome.info)):
            if isinstance(holder, Mapping) and MASK_KEY in holder:
                return f"{path}/{MASK_KEY}", holder[MASK_KEY]
        return None

    def check_spaces(self, flag: Flag) -> None:
        try:
            now = self.describe_again()
        except SpaceError as error:
            flag(from_error("space-invalid", error))
            return
        for codec, structure in zip((self.observations, self.actions), now, strict=True):
            if signature(nest.leaves(codec.structure)) != signature(nest.leaves(structure)):
                message = "the space changed after the env was made"
                hint = "Set it once in __init__, large enough for every episode; specs are fixed."
                flag(Fault("space-invalid", "error", codec.path, message, hint, "changed"))


def api_fault(path: str, message: str, hint: str, severity: Severity = "error") -> Fault:
    return Fault("api-invalid", severity, path, message, hint, hint)


SEED_GLOBALS = ("random.seed({seed})", "np.random.seed({seed})")
