"""`train`: checking its arguments, and putting a run together."""

import math
import secrets
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec

from . import loading  # noqa: F401  # isort: skip  # it comes before any import of TensorFlow
from .._agents import AdaptedEnvironment, AdaptOptions, offered_mask
from .._envs.validation import seed_env
from .._episodes.options import BatchOptions
from .._options import options_of, takes
from .._patches.repairs import require_repairs
from .._spaces import nest
from .._spaces.errors import warn
from .algorithms import A_FUNCTION, ALGORITHMS, INTERVALS, OF_THE_BUDGET, Algorithm, Offline, Task
from .algorithms.parts import AgentBuilder, Networks, board_side, is_continuous
from .building import adapted_for, leaving_no_trace, new_run, own_parts, require_function
from .devices import device_for
from .envs import EnvSource, Facts, outliving_workers, resolved, seed_if_possible
from .folder import Record, RunFolder
from .identity import Identity
from .logged import Episodes
from .options import OPTIONS, TrainOptions, agents_with, read_settings
from .pool import Pool
from .recipes import Recipe
from .run import Run, RunCallback, derived_seed
from .saved import SavedRun, names_of, origin_of
from .session import Session
from .spaces import Spaces

_Arguments = ParamSpec("_Arguments")
_PPO_LANES, _GAME_LANES = 8, 32


def _refusing_settings(function: Callable[_Arguments, Run]) -> Callable[_Arguments, Run]:
    """Tells one who passes a setting as a keyword where it goes."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Run:
        for name in filter(agents_with, keywords):
            raise TypeError(f"train has no option {name!r}. Pass it as settings={{{name!r}: ...}}.")
        return function(*arguments, **keywords)

    return call


@_refusing_settings
@takes(*OPTIONS)
def train(
    env: object,
    agent: str = "auto",
    *,
    steps: int,
    network: Networks = None,
    build_agent: AgentBuilder | None = None,
    callback: RunCallback | None = None,
    eval_env: object = None,
    **options: Any,
) -> Run:
    """Trains one of TF-Agents' own agents on an env.

    The networks fit the observation, an action mask is obeyed wherever the env gives it, and a
    time-out is not taken for a death. The same seed gives the same run.

    Args:
        env: An id, "file.py:Name", a class, a function, a list of those, or an env that can be
            copied. It may follow any API that `load_batch` or `wrap_env` takes. In a game by turns
            with no `opponent`, the agent plays against itself and its earlier policies.
        network: The Q network or the actor, or a dict with an "actor" and a "critic". Each may
            also be a function of the observation's and the action's specs that builds it.
        build_agent: Is called with the time step's and the action's specs, and builds the agent in
            place of ours. `agent` says which kind it is.
        callback: Is called with the run after each row of its history. Returning False stops it.
        eval_env: The env for evaluations, in any form that `env` takes. By default it is `env`.

    Returns:
        A `Run`, with the agent, its policy and the history.

    Raises:
        TypeError: An option is unknown, or the env or a network is of no known kind.
        ValueError: A setting is wrong, the agent does not fit the env or cannot obey its mask, or
            the folder holds another run or is damaged.
        OSError: The folder cannot be written.
        RuntimeError: The env raised, a value is NaN, another run is using the folder, or TF-Agents
            was imported with Keras 3.
        KeyboardInterrupt: After the run has been saved. The exception's `run` has it.

    Example:
        >>> import tfa_bridge
        >>> run = tfa_bridge.train("CartPole-v1", "ppo", steps=4096, seed=0, progress=False)
        >>> len(run.evaluate(episodes=3).returns)
        3
    """
    require_repairs("train")
    call = TrainOptions.of(options, agent=agent, steps=steps)
    making = {name: options[name] for name in options_of(BatchOptions) if name in options}
    require_function("callback", callback)
    own, asked = own_parts(network, build_agent), {*(call.settings or ())}
    folder = RunFolder(call.folder) if call.folder else None
    record = folder.read_record() if folder else None
    origin = origin_of(call, folder, record)
    call, adapting = _completed(call, options, record, origin)
    if (seed := call.seed) is None:
        seed = record.identity["seed"] if record else secrets.randbelow(2**31)

    with leaving_no_trace(seed, env, eval_env) as closer:
        env = resolved(env, making)
        identity = Identity(folder, env, BatchOptions.of(making)) if folder else None
        sources, recipes = _sources(env, eval_env, making, adapting.mask)
        facts, lanes = sources[-1].facts, call.lanes
        name, reason = _choose_agent(call, facts, adapting)
        if adapting.flatten is None:
            adapting = replace(adapting, flatten=not facts.has_images)
        pool = Pool() if sources[-1].lacks_opponent and call.data is None else None
        default_lanes = _default_lanes(name, facts, making.get("workers"))
        batch = sources[-1].for_training(lanes, default_lanes, closer, pool)
        if pool and not adapting.mask and offered_mask(batch):
            raise ValueError(
                "mask: in self-play the agent is the opponent too, whose moves must be legal. "
                "Leave mask=False out, or pass an opponent."
            )
        if origin:
            origin.folder.require_own(origin.record, own)
            origin.require_spaces(Spaces.seen(batch, adapting), "start_from")
        adapted = adapted_for(name, batch, adapting)
        closer.callback(setattr, adapted._stream, "learns", False)  # they now belong to a policy
        episodes = None if call.data is None else Episodes(call.data, adapted)
        settings = _settings_for(name, call, adapted, facts, record)
        if identity:
            identity.complete(
                facts, name, seed, adapting, settings, str(episodes) if episodes else None
            )
            identity.require_same(record)
        if folder and record:
            folder.require_own(record, own)
        place, judges = folder.path if folder else None, lambda: sources[0]
        title = f"{name} on {facts.name}"
        run = new_run(title, adapted, judges, settings, seed, place, network, build_agent)
        if unused := ", ".join(sorted(run._unused & asked)):
            warn(f"settings: the agent from build_agent has its own {unused}. Set them there.")
        if origin:
            origin.restore(run, is_start=True)
        if folder and identity:
            closer.enter_context(folder.opened())
            identity.require_same(record := folder.read_record())  # another may have come and gone
        chosen = asked.union(record.chosen if record else ())
        began = record.start_from if record else call.start_from and names_of(call.start_from)
        if began and "exploration_steps" not in chosen:
            run._parts.is_pretrained = True
            run._unused.add("exploration_steps")
        span = range(_start(call, record, folder), call.steps)
        with device_for(settings, adapted):
            session = Session(run, folder, record, span, pool, episodes)
        if call.seed is None or episodes:
            seed_if_possible(adapted, derived_seed(seed, "envs", run.steps))
        else:
            seed_env(adapted, derived_seed(seed, "envs", run.steps), is_promised=True)
        if identity and run.steps < call.steps:
            fields = {"chosen": sorted(chosen), "own": own, "mask": adapting.mask}
            fields |= {"start_from": began or (), "envs": [*map(vars, recipes)]}
            closer.enter_context(identity.recorded({**fields, **session.fields()}))
        if call.progress:
            start = f" from step {run.steps:,}" if run.steps else ""
            verb = "Training" if run.steps < call.steps else "No steps are left for"
            print(f"{verb} {run._title}{start}, with seed {seed}.{reason}", file=sys.stderr)
        outliving_workers(adapted, closer)
        session.train(callback, call.progress)
    return run


def _sources(
    env: object, eval_env: object, making: dict[str, Any], uses_mask: bool
) -> tuple[list[EnvSource], list[Recipe]]:
    """Looks at the env, and at any other for evaluations, which then comes first in both lists."""
    envs = {"env": (env, making)}
    if eval_env is not None:
        making = {**making, "gym_kwargs": None}
        envs["eval_env"] = resolved(eval_env, making), making
    noted = [Recipe.of_call(*each) for each in envs.values()]
    sources = [EnvSource(*each, uses_mask, place) for place, each in envs.items()]
    for other in sources[1:]:
        other.plain_game = sources[0]
    recipes = [x.having_made(source.facts) for x, source in zip(noted, sources, strict=True)]
    return sources[::-1], recipes[::-1]


def _completed(
    call: TrainOptions, options: dict[str, Any], record: Record | None, origin: SavedRun | None
) -> tuple[TrainOptions, AdaptOptions]:
    """Fills in what earlier weights decide, and gives the options for `adapt` too."""
    earlier = origin.record if origin else record
    kept = vars(earlier.adapting()) if earlier else {"normalize": True, "encoding": 2}
    if earlier and (origin or earlier.start_from):
        call = replace(call, agent=earlier.identity["agent"]) if call.agent == "auto" else call
    else:
        kept = {name: kept[name] for name in ("normalize", "encoding")}
    given = {name: value for name, value in options.items() if value is not None}
    adapting = AdaptOptions.of(kept | given, encoding=kept["encoding"])
    return origin.passed_on(call, adapting) if origin else call, adapting


def _start(call: TrainOptions, record: Record | None, folder: RunFolder | None) -> int:
    """Gives the step from which the run has aimed at the call's total."""
    if record and record.steps == call.steps:
        return record.start
    checkpoint = folder and folder.latest_checkpoint()
    return int(checkpoint.name) if checkpoint else 0


def _choose_agent(call: TrainOptions, facts: Facts, adapting: AdaptOptions) -> tuple[str, str]:
    """Gives the agent, and for "auto" a sentence with the reason."""
    if call.agent != "auto":
        if issubclass(ALGORITHMS[call.agent], Offline) != (call.data is not None):
            raise ValueError(
                f"data: {call.agent} learns from logged episodes, and none were given. Pass data=."
                if call.data is None
                else f"data: {call.agent} learns by acting. For logged episodes, pass bc or cql."
            )
        return call.agent, ""
    discrete = [leaf.is_discrete for leaf in facts.action]
    if call.data is not None:
        name, reason = "bc", "there are logged episodes to clone"
    elif adapting.bins is not None:
        name, reason = "dqn", "the action is cut into bins"
    elif not any(discrete) and (call.settings or {}).get("memory"):
        name, reason = "ppo", "the action is continuous and the agent has memory"
    elif not any(discrete):
        name, reason = "sac", "the action is continuous"
    elif facts.has_joint_mask:
        name, reason = "dqn", "the mask is one of combinations"
    else:
        name, reason = "ppo", f"the action is {'discrete' if all(discrete) else 'partly discrete'}"
    return name, f" It is {name} because {reason}."


def _default_lanes(agent: str, facts: Facts, workers: object) -> int:
    usual = _GAME_LANES if facts.has_turns else _PPO_LANES if agent == "ppo" else 1
    return max(usual, workers if isinstance(workers, int) else 1)


def _settings_for(
    agent: str,
    call: TrainOptions,
    env: AdaptedEnvironment,
    facts: Facts,
    record: Record | None,
) -> Algorithm:
    """Takes each setting from the call, or else from the run that is resumed, or its default."""
    specs = nest.leaves(env.observation_spec())
    step_bytes = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)
    given = read_settings(call.settings or {}, agent)
    if record and record.identity["agent"] == agent:
        anew = {*INTERVALS, *(set(OF_THE_BUDGET) - set(record.chosen))}
        given = {k: v for k, v in record.settings.items() if k not in anew} | given
    if given.get("learning_rate") == A_FUNCTION:
        raise ValueError(
            "settings: this run's learning_rate is a function, which its folder cannot hold. Pass "
            "it again, or a number."
        )
    numbers = sum(math.prod(spec.shape) for spec in specs + nest.leaves(env.action_spec()))
    has_memory = bool(given.get("memory"))
    kinds = has_memory, is_continuous(env), facts.has_turns, board_side(env)
    task = Task(call.steps, facts.has_images, step_bytes, numbers, *kinds)
    return ALGORITHMS[agent].of(ALGORITHMS[agent].defaults(task) | given)
