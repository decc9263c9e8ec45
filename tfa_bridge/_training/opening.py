"""`load_run`: a run from its folder."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

from . import loading  # noqa: F401  # isort: skip  # it comes before any import of TensorFlow
from .._episodes.options import BatchOptions
from .._options import options_of, takes
from .._patches.repairs import require_repairs
from .algorithms.parts import AgentBuilder, Networks
from .building import adapted_for, leaving_no_trace, new_run, own_parts
from .envs import EnvSource, resolved
from .folder import reading
from .options import TrainOptions
from .recipes import passed, rebuilt
from .run import Run
from .saved import SavedRun
from .spaces import Spaces, StandIn


@takes(BatchOptions)
def load_run(
    folder: str | os.PathLike[str],
    env: object = None,
    *,
    best: bool = False,
    network: Networks = None,
    build_agent: AgentBuilder | None = None,
    **options: Any,
) -> Run:
    """Loads a run that `train` has saved, or is still saving, to play, evaluate or export it.

    It changes no file, and imports and runs nothing that the folder names.

    Args:
        folder: The one that `train` was given.
        env: The env to evaluate on, in any form that `train` takes, with the run's spaces. A
            registered id needs none, and nor does playing or exporting. It gets the run's options,
            and if it has the same name as the run's env, its `gym_kwargs` too. An option that is
            given here takes the place of the run's.
        best: Takes the weights that did best in the run's evaluations, and not the latest.
        network: The one that the run was trained with, if any.
        build_agent: The one that the run was trained with, if any.

    Returns:
        The `Run`, with the history, the settings and the steps of its latest checkpoint.

    Raises:
        TypeError: An option is unknown.
        ValueError: The folder holds no run, is damaged or is of a newer release; the env has other
            spaces; or something that no folder can hold, such as a network, is not passed again.

    Example:
        >>> import tempfile, tfa_bridge
        >>> folder = tempfile.mkdtemp()
        >>> _ = tfa_bridge.train("CartPole-v1", "dqn", steps=200, folder=folder, progress=False)
        >>> tfa_bridge.load_run(folder).steps
        200
    """
    require_repairs("load_run")
    own, _ = own_parts(network, build_agent), BatchOptions.of(options)
    if (path := TrainOptions.of({"folder": folder}, steps=1).folder) is None:
        raise ValueError("folder: expected a path, found None. Pass train a folder to save a run.")
    saved = SavedRun(path, options_of(TrainOptions)["progress"].read(best, "best"))
    saved.folder.require_own(record := saved.record, own)
    seed, identity = record.identity["seed"], record.identity

    @cache
    def judges() -> tuple[EnvSource, Spaces]:
        with leaving_no_trace(seed, env) as closer:
            return _look_at(saved, env, options, closer)

    if env is None and saved.spaces is None:
        raise ValueError(
            f"env: {saved.folder.record} does not hold the run's spaces, as none of format 1 does. "
            f"Pass the env, {identity['env']}, with the options that it was trained with; the "
            "command takes it as --env."
        )
    spaces = saved.spaces if env is None and saved.spaces else judges()[1]
    with leaving_no_trace(seed):
        with reading(saved.folder.record):
            adapted = adapted_for(identity["agent"], StandIn(spaces), record.adapting())
        adapted._stream.learns = False
        place, settings = saved.folder.path, saved.settings()
        run = new_run(
            f"{identity['agent']} on {identity['env']}",
            adapted,
            lambda: judges()[0],
            settings,
            seed,
            place,
            network,
            build_agent,
        )
        saved.restore(run)
    run._policy_steps = saved.policy_steps
    return run


def _look_at(
    saved: SavedRun, env: object, options: Mapping[str, Any], closer: ExitStack
) -> tuple[EnvSource, Spaces]:
    """Makes the env for evaluations once, and holds its spaces against the run's."""
    adapting = saved.record.adapting()
    if env is None:
        source = rebuilt(saved.recipes[0], options, adapting.mask)
    else:
        source = passed(saved.recipes, resolved(env, None), options, adapting.mask)
    spaces = Spaces.seen(source.for_evaluation(1, closer), adapting)
    saved.require_spaces(spaces, "env")
    return source, spaces
