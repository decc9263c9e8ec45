"""`train`: checking its arguments, and putting a run together."""

import inspect
import math
import os
import re
import secrets
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import numpy as np

from .. import _envs  # noqa: F401  # it imports TF-Agents, or says how to get it

# isort: split
import tensorflow as tf
from tf_agents import agents
from tf_agents.trajectories import TimeStep

from .._agents.adapted import AdaptedEnvironment
from .._agents.ops import Nest
from .._agents.policies import outline
from .._agents.rules import CONTROL_AGENTS
from .._check.report.words import nearest
from .._front import adapt, load_batch
from .._install.quiet import without_logs
from .._patches.repairs import require_repairs
from .._sources.global_random import borrowed_globals
from .._sources.targets import private_imports
from .._spaces.errors import require_whole, show
from .._spaces.masks import MASK_KEY, part_sizes
from .calls import seeded_ops
from .envs import EnvSource, Facts
from .folder import RunFolder, fixed_part
from .loop import Callback, Loop
from .recipes import RECIPES, Networks, Parts
from .run import Run, derived_seed
from .settings import (
    AGENTS,
    COUNT,
    Settings,
    defaults,
    read_settings,
    read_value,
    require_consistent,
)

AgentBuilder = Callable[[TimeStep, Nest], agents.TFAgent]

_ADAPT_OPTIONS = ("bins", "flatten", "stack", "normalize")
_ENV_OPTIONS = [*inspect.signature(load_batch).parameters][4:]
_OF_OUR_OPTIMIZER = "got a non-TF2 optimizer"  # a log line that no user can act on
_PPO_LANES, _MOST_EVALUATION_LANES = 8, 10


def train(
    env: object,
    agent: str = "auto",
    *,
    steps: int,
    folder: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    lanes: int | None = None,
    workers: int | Literal["auto"] | None = None,
    settings: Mapping[str, object] | None = None,
    network: Networks = None,
    build_agent: AgentBuilder | None = None,
    callback: Callback | None = None,
    eval_env: object = None,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Trains one of TF-Agents' own agents on an env.

    The networks fit the observation, an action mask is obeyed wherever the env gives it, and a
    time-out is not taken for a death. The same seed gives the same run.

    Args:
        env: An id, "file.py:Name", a class, a function, a list of those, or an env that can be
            copied. It may follow any API that `load_batch` or `wrap_env` takes.
        agent: "ppo", "dqn", "c51", "sac" or "td3". "auto" picks one by the action space.
        steps: The env steps to train for, over all lanes. On resuming, it is the total.
        folder: Gets TensorBoard logs, a checkpoint, the settings, and the best policy in
            `policy/`. The same call on the same folder resumes the run.
        seed: Seeds the envs, the networks and the exploration. None draws one.
        lanes: How many envs step together: by default 8 for PPO and 1 for the others.
        workers: How many processes share the lanes, as in `load_batch`.
        settings: Values in place of the defaults, such as {"learning_rate": 3e-4}.
        network: The Q network or the actor, or a dict with an "actor" and a "critic". Each may
            also be a function of the observation's and the action's specs that builds it.
        build_agent: Is called with the time step's and the action's specs, and builds the agent in
            place of the recipe. `agent` says which kind it is.
        callback: Is called with the run after each row of its history. Returning False stops it.
        eval_env: The env for evaluations, in any form that `env` takes. By default it is `env`.
        progress: Whether to name the agent and show a progress bar, on stderr.
        **options: Those of `adapt` (`bins`, `flatten`, `stack`, `normalize`) and of `load_batch`,
            such as `gym_kwargs` and `max_episode_steps`.

    Returns:
        A `Run`, with the agent, its policy and the history.

    Raises:
        TypeError: An option is unknown, or the env or a network is of no known kind.
        ValueError: A setting is wrong, the agent does not fit the env or cannot obey its mask, or
            the folder holds another run.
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
    steps = read_value("steps", COUNT, steps)
    name = _read_agent(agent)
    _require_arguments(options, callback=callback, build_agent=build_agent)
    read_settings(settings, name)
    if build_agent is not None and network is not None:
        raise ValueError("network: the agent from build_agent has its own. Pass one of the two.")
    if lanes is not None:
        require_whole("lanes", lanes)
    adapting = {key: options.pop(key) for key in _ADAPT_OPTIONS if key in options}
    place = None if folder is None else RunFolder(folder)
    record = place.read_record() if place else None
    if seed is None:
        seed = record["identity"]["seed"] if record else secrets.randbelow(2**31)
    seed = require_whole("seed", seed, 0)

    with ExitStack() as closer:
        for context in (private_imports(env), private_imports(eval_env)):
            closer.enter_context(context)
        closer.enter_context(without_logs(lambda text: _OF_OUR_OPTIMIZER in text, "absl"))
        closer.enter_context(borrowed_globals(derived_seed(seed, "globals")))
        source = EnvSource(env, {**options, "workers": workers})
        facts = source.facts
        name, reason = (name, "") if name else _choose_agent(facts, adapting)
        adapting.setdefault("flatten", not facts.has_images)
        batch = source.for_training(lanes, _default_lanes(name, workers), closer)
        _require_mask_obeyed(name, facts, adapting.get("bins"))
        adapted = adapt(batch, name, **adapting)
        chosen = _settings_for(name, steps, adapted, facts, settings, record)
        identity = {
            "env": facts.name,
            "spaces": [
                f"{leaf.path}: {outline(leaf)}" for leaf in facts.observation + facts.action
            ],
            "env arguments": _arguments_of(env, options),
            "agent": name,
            "seed": seed,
            **{key: _plain(adapting.get(key, _default_of(key))) for key in _ADAPT_OPTIONS},
            **fixed_part(chosen),
        }
        if place and record:
            place.require_same(record, identity)

        judges = source
        if eval_env is not None:
            judges = EnvSource(eval_env, {**options, "gym_kwargs": None}, "eval_env")

        def new_env(episodes: int, closer: ExitStack) -> AdaptedEnvironment:
            count = min(require_whole("episodes", episodes), _MOST_EVALUATION_LANES)
            return adapted.for_evaluation(
                judges.for_evaluation(count, chosen["eval_max_steps"], closer)
            )

        judge = new_env(chosen["eval_episodes"], closer) if chosen["eval_every"] else None
        epsilon = tf.Variable(1.0, trainable=False, name="epsilon")
        with seeded_ops(np.array([derived_seed(seed, "weights"), 0], np.int32)):
            built = _build(name, Parts(adapted, chosen, network, epsilon), build_agent)
        if place:
            closer.enter_context(place.locked())
            if record := place.read_record():  # another run may have come and gone meanwhile
                place.require_same(record, identity)
        title = f"{name} on {facts.name}"
        run = Run(title, built, adapted, new_env, chosen, seed, place.path if place else None)
        checks_mask = build_agent is not None and facts.has_mask
        loop = Loop(run, judge, epsilon, place, checks_mask)
        if place and run.steps < steps:
            place.write_record(identity, chosen, lanes=adapted.batch_size, steps=steps)
        if progress:
            start = f" from step {run.steps:,}" if run.steps else ""
            verb = "Training" if run.steps < steps else "No steps are left for"
            print(f"{verb} {title}{start}, with seed {seed}.{reason}", file=sys.stderr)
        loop.train(steps, callback, progress)
    return run


def _read_agent(agent: object) -> str | None:
    name = agent.lower() if isinstance(agent, str) else None
    if name not in (*AGENTS, "auto"):
        fix = " Pass a function that builds one as build_agent." if callable(agent) else ""
        raise ValueError(
            f"agent: expected one of auto, {', '.join(AGENTS)}, found {show(agent)}.{fix}"
        )
    return None if name == "auto" else name


def _require_arguments(options: Mapping[str, object], **functions: object) -> None:
    known = [*_ADAPT_OPTIONS, *_ENV_OPTIONS]
    for name in options.keys() - known:
        is_setting = any(name in defaults(agent, 1) for agent in AGENTS)
        hint = f" Pass it as settings={{{name!r}: ...}}." if is_setting else nearest(name, known)
        raise TypeError(f"train has no option {name!r}.{hint} It passes on {', '.join(known)}.")
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name}: expected a function, found {show(function)}.")


def _choose_agent(facts: Facts, adapting: Mapping[str, object]) -> tuple[str, str]:
    """Gives the agent for "auto", and a sentence with the reason."""
    discrete = [leaf.is_discrete for leaf in facts.action]
    if adapting.get("bins") is not None:
        name, reason = "dqn", "the action is cut into bins"
    elif not any(discrete):
        name, reason = "sac", "the action is continuous"
    elif all(discrete) and _is_joint(facts):
        name, reason = "dqn", "the mask is one of combinations"
    else:
        name, reason = "ppo", f"the action is {'discrete' if all(discrete) else 'partly discrete'}"
    return name, f" It is {name} because {reason}."


def _is_joint(facts: Facts) -> bool:
    sizes = part_sizes(facts.action)
    if facts.mask is None or len(sizes) == 1:
        return False
    return facts.mask_form == "joint" or facts.mask.shape != (sum(sizes),)


def _default_lanes(agent: str, workers: object) -> int:
    return max(_PPO_LANES if agent == "ppo" else 1, workers if isinstance(workers, int) else 1)


def _require_mask_obeyed(agent: str, facts: Facts, bins: object) -> None:
    is_discrete = all(leaf.is_discrete for leaf in facts.action)
    if not facts.has_mask or (agent in CONTROL_AGENTS and is_discrete):  # `adapt` refuses that
        return
    if not is_discrete and bins is None:
        fix = "A mask needs an action that is all discrete, or dqn with bins=."
    elif not any(leaf.path.startswith(f"observation/{MASK_KEY}") for leaf in facts.observation):
        fix = f"Put {MASK_KEY!r} at the top of the observation, and pass no info_keys beside it."
    elif facts.mask is None and not facts.mask_form:
        fix = f"Set metadata[{MASK_KEY!r}] = 'parts' on the env, so that it is read as one."
    elif agent == "ppo" and _is_joint(facts):
        fix = "Only dqn and c51 can obey a mask of combinations."
    else:
        return
    raise ValueError(f"agent: this env has an action mask, which {agent} could not obey. {fix}")


def _settings_for(
    agent: str,
    steps: int,
    env: AdaptedEnvironment,
    facts: Facts,
    given: object,
    record: Mapping[str, Any] | None,
) -> Settings:
    """Takes each setting from the call, or else from the run that is resumed, or its default."""
    specs = tf.nest.flatten(env.observation_spec())
    step_bytes = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)
    chosen = defaults(agent, steps, facts.has_images, step_bytes)
    if record and record["identity"]["agent"] == agent:
        # The intervals follow the new total, so that a longer run is not saved a thousand times.
        intervals = ("log_every", "eval_every", "checkpoint_every")
        chosen |= {k: v for k, v in record["settings"].items() if k not in intervals}
    chosen |= read_settings(given, agent)
    require_consistent(chosen)
    return chosen


def _build(name: str, parts: Parts, build_agent: AgentBuilder | None) -> agents.TFAgent:
    agent = RECIPES[name](parts) if build_agent is None else build_agent(*parts.specs)
    parts.require_all_used()
    if not isinstance(agent, agents.TFAgent):
        raise TypeError(f"build_agent: expected it to return a TFAgent, found {show(agent)}.")
    if tf.nest.flatten(agent.collect_policy.policy_state_spec):
        raise ValueError(
            "train takes no recurrent network, since it learns from steps out of order. Pass "
            "stack=4, say, to let the agent see earlier observations."
        )
    is_on_policy = isinstance(agent, agents.PPOAgent)
    if is_on_policy != (name == "ppo") or not (is_on_policy or agent.train_sequence_length):
        raise ValueError(
            f"build_agent: expected an agent that learns as {name} does, found "
            f"{type(agent).__name__}. Name its kind as agent=, one of {', '.join(AGENTS)}."
        )
    if parts.settings.get("prioritized") and (
        not isinstance(agent, agents.DqnAgent) or isinstance(agent, agents.CategoricalDqnAgent)
    ):
        raise ValueError(f"settings: prioritized needs a DqnAgent, found {type(agent).__name__}.")
    agent.initialize()
    return agent


def _default_of(option: str) -> object:
    return inspect.signature(adapt).parameters[option].default


def _arguments_of(env: object, options: Mapping[str, Any]) -> dict[str, object]:
    """Gives what the env is made with, as far as it can be told apart between two programs."""
    keywords = {
        **(env.keywords if isinstance(env, partial) else {}),
        **(options.get("gym_kwargs") or {}),
    }
    return {name: _plain(value) for name, value in sorted(keywords.items())}


def _plain(value: object) -> object:
    if value is None or isinstance(value, (bool, int, str)):
        return value
    items = sorted(map(repr, value)) if isinstance(value, (set, frozenset)) else value
    return re.sub(r" at 0x[0-9a-f]+", "", repr(list(items) if isinstance(items, tuple) else items))
