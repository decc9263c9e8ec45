"""The options of `train`, and the choice of a run's settings. No TensorFlow."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from .._agents import AdaptOptions
from .._episodes.options import BatchOptions
from .._options import Options, nearest, option, options_of
from .algorithms import ALGORITHMS


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """What to train, for how long and where."""

    agent: Literal["auto", "ppo", "dqn", "c51", "sac", "td3", "bc", "cql"] = option(
        "auto",
        'One of ppo, dqn, c51, sac and td3, or with `data` bc or cql. "auto" picks one by the '
        "action space.",
        flag="--agent NAME",
        fix="A function that builds an agent goes in build_agent.",
    )
    steps: int = option(
        MISSING,
        "The env steps to train for, over all lanes, or with `data` the updates. On resuming, it "
        "is the total.",
        least=1,
        most=10**15,
        flag="--steps N",
    )
    data: object = option(
        None,
        "Logged episodes to learn from, as `load_episodes` takes them, such as the id of a local "
        "Minari dataset. The env then gives only the spaces and the evaluations.",
        flag="--data ID",
    )
    folder: Path | None = option(
        None,
        "Gets TensorBoard logs, a checkpoint, the settings and the best policy. The same call on "
        "the same folder resumes the run.",
        flag="--folder FOLDER",
    )
    start_from: Path | None = option(
        None,
        "Another run's folder, or its best_weights, whose weights and statistics this run starts "
        "with. The spaces must be the same.",
        flag="--start-from FOLDER",
    )
    seed: int | None = option(
        None,
        "Seeds the envs, the networks and the exploration. By default one is drawn.",
        least=0,
        flag="--seed N",
    )
    lanes: int | None = option(
        None,
        "How many envs step together: by default 32 for a game by turns, else 8 for PPO and 1 for "
        "the others.",
        least=1,
        most=10**6,
        flag="--lanes N",
    )
    settings: Mapping[str, Any] | None = option(
        None,
        "Values in place of the agent's defaults, such as a learning_rate of 3e-4.",
        flag="--set NAME=VALUE",
    )
    normalize: bool | None = option(
        None,
        "Scales observations and rewards by running statistics, so that their units do not matter. "
        "A new run does unless this is False.",
        flag="--normalize",
    )
    progress: bool = option(True, "Whether to name the agent and show a progress bar, on stderr.")

    def __post_init__(self) -> None:
        for name, path in ("folder", self.folder), ("start_from", self.start_from):
            if "://" in str(path):
                raise ValueError(
                    f"{name}: expected a local path, found the URL {path}. Keep a run in a local "
                    "folder; run.export takes a URL."
                )
        super().__post_init__()
        read_settings(self.settings or {}, self.agent)


OPTIONS = TrainOptions, AdaptOptions, BatchOptions


def agents_with(setting: str) -> list[str]:
    """Lists the agents that have a setting."""
    return [name for name, algorithm in ALGORITHMS.items() if setting in options_of(algorithm)]


def read_settings(given: Mapping[str, object], agent: str) -> dict[str, Any]:
    """Checks some settings against an agent's, or for "auto" against those of all."""
    known = options_of(*(ALGORITHMS.values() if agent == "auto" else [ALGORITHMS[agent]]))
    for name in given:
        if name not in known:
            owners = agents_with(name)
            hint = f" It is for {', '.join(owners)}." if owners else nearest(str(name), known)
            raise ValueError(
                f"settings: {'train' if agent == 'auto' else agent} has no setting {name!r}.{hint} "
                f"Its settings are {', '.join(sorted(known))}."
            )
    return {name: known[name].read(value, f"settings: {name}") for name, value in given.items()}
