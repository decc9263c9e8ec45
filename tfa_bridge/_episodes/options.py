"""The options of `wrap_env`, `load` and `load_batch`. Importing this module loads no NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from .._options import Options, option

if TYPE_CHECKING:
    from .._spaces.describe import SpaceOptions

Wrappers = Sequence[Callable[[Any], Any]]
OF_THE_MACHINE = frozenset(
    {"workers", "parallel", "cluster", "step_timeout"}
)  # they change no step


@dataclass(frozen=True)
class EnvOptions(Options):
    """The options that shape an env, as one value that can travel to a worker process."""

    max_episode_steps: int | None = option(
        None,
        "Truncates episodes after this many steps, in place of a registered limit. 0 is no limit.",
        flag="--max-episode-steps N",
        fix="Pass 0 for no limit.",
    )
    spec_dtype_map: Mapping[Any, Any] | None = option(
        None, "The spec dtype for each class of space, from either library."
    )
    render_kwargs: Mapping[str, Any] | None = option(None, "Passed to the env's `render`.")
    max_size: Any = option(
        None,
        "The most items in a Sequence, or (nodes, edges) in a Graph. One value for all, or a dict "
        'by path, such as {"observation/items": 20}.',
    )
    reset_options: Any = option(None, "Passed as `options` to every reset.")
    info_keys: Sequence[str] | Mapping[str, Any] | None = option(
        (),
        'Entries of the info to move into the observation, which becomes {"observation": ..., '
        'key: ...}. Names, or a dict from name to space. "action_mask" also reads the env\'s '
        "`action_masks()` method.",
    )
    terminal_on_life_loss: bool = option(
        False, "Ends an episode at each lost life, while the game goes on."
    )
    late_start: bool = option(
        False,
        "Accepts a vector env that cannot restart one lane alone. Its episodes after the first "
        "then lack their first step, and may lack their final observation.",
        flag="--late-start",
    )
    opponent: Any = option(
        None,
        'Plays the other agents of a game by turns: "random" among the legal moves, a function '
        "from an observation to an action, or a `Run`.",
        flag="--opponent random",
    )
    seat: Hashable | None = option(
        None,
        "Our agent in a game by turns. By default it is drawn for each episode.",
        flag="--seat AGENT",
    )
    match_obs_space_dtype: bool = True  # GymWrapper's own

    def __post_init__(self) -> None:
        # Programs also spell "no limit" as infinity, or as Gymnasium's -1.
        limit = self.max_episode_steps
        if isinstance(limit, (int, float)) and (limit < 0 or limit == math.inf):
            object.__setattr__(self, "max_episode_steps", 0)
        super().__post_init__()

    @property
    def info_spaces(self) -> dict[str, Any]:
        """Gives `info_keys` as a dict from each key to its space, or to None."""
        keys = self.info_keys or ()
        return dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(keys)

    @property
    def spaces(self) -> SpaceOptions:
        """Gives the options that decide how spaces are described."""
        from .._spaces.describe import SpaceOptions

        return SpaceOptions(self.spec_dtype_map, self.max_size, not self.match_obs_space_dtype)


@dataclass(frozen=True)
class BatchOptions(EnvOptions):
    """The options of `load_batch`: those of each env, and how the envs are made and run."""

    discount: float = option(
        1.0, "The discount of every step but a termination, whose discount is 0.", least=0, most=1
    )
    gym_env_wrappers: Wrappers = option((), "Applied to each env, in order.")
    env_wrappers: Wrappers = option((), "Applied to the whole batch, in order.")
    gym_kwargs: Mapping[str, Any] | None = option(
        None, "Passed to the env's constructor, or to the factory.", flag="--env-arg NAME=VALUE"
    )
    workers: int | Literal["auto"] | None = option(
        None,
        'How many processes share the envs, this one included. "auto" is one a core.',
        least=1,
        flag="--workers N",
    )
    parallel: bool = option(
        False, "Keeps every env out of this process: in `workers` processes, or else one each."
    )
    cluster: Literal["ray"] | None = option(
        None,
        "Keeps every env in `workers` actors of Ray, by default one for each CPU. It uses the "
        "program's Ray session or the cluster at RAY_ADDRESS, or else starts a local one.",
        flag="--cluster ray",
    )
    step_timeout: float | None = option(
        60.0, "The seconds after which a silent worker counts as hung.", above=0, most=math.inf
    )
