"""What to do about each fault, in the words of the env's own API.

A row is a code, or one case of it. Its cells are by API, and `ANY` serves the APIs that have no
cell. A `$blank` is filled from `_TERMS`, or from the fault's own values. Code is in backticks.
"""

from string import Template

from .faults import Fault

GYMNASIUM, GYM, PY_ENV, DM_ENV, GAME, TURNS, VECTOR, VEC_ENV = (
    "gymnasium",
    "gym",  # up to 0.25: step gives four values
    "py_environment",
    "dm_env",
    "pettingzoo",
    "pettingzoo_aec",  # where it has no cell, that of GAME serves
    "vector",  # Gymnasium's VectorEnv
    "vec_env",  # Stable-Baselines3's VecEnv
)
ANY = "any"

_TERMS = {
    "reset": {ANY: "`reset`", PY_ENV: "`_reset`"},
    "step": {ANY: "`step`", PY_ENV: "`_step`", VEC_ENV: "`step_wait`"},
    "observation_space": {
        ANY: "`observation_space`",
        PY_ENV: "`observation_spec()`",
        DM_ENV: "`observation_spec()`",
        GAME: "`observation_space(agent)`",
        VECTOR: "`single_observation_space`",
    },
    "action_space": {
        ANY: "`action_space`",
        PY_ENV: "`action_spec()`",
        DM_ENV: "`action_spec()`",
        GAME: "`action_space(agent)`",
        VECTOR: "`single_action_space`",
    },
    "generator": {ANY: "`self.np_random`", PY_ENV: "`self._rng`", DM_ENV: "`self._rng`"},
    "seed_it": {
        **dict.fromkeys((GYMNASIUM, VECTOR), "Start `reset` with `super().reset(seed=seed)`."),
        GAME: "Set `self.np_random = np.random.default_rng()` in `__init__`. Give `reset` the "
        "argument `seed=None`, and start it with "
        "`if seed is not None: self.np_random = np.random.default_rng(seed)`.",
        **dict.fromkeys(
            (GYM, VEC_ENV),
            "Give the env the method "
            "`def seed(self, seed=None): self.np_random = np.random.default_rng(seed)`, and call "
            "`self.seed()` in `__init__`.",
        ),
        **dict.fromkeys(
            (PY_ENV, DM_ENV),
            "Give the env the method "
            "`def seed(self, seed=None): self._rng = np.random.default_rng(seed)`, and call "
            "`self.seed()` in `__init__`.",
        ),
    },
    "time_out": {
        GYMNASIUM: "set `terminated, truncated = False, True`",
        GYM: "set `done = info['TimeLimit.truncated'] = True`",
        PY_ENV: "write `return ts.truncation(observation, reward)`",
        DM_ENV: "write `return dm_env.truncation(reward, observation)`",
        GAME: "set `terminations[agent], truncations[agent] = False, True` for every agent",
        TURNS: "set `self.truncations[agent] = True` for every agent",
        VECTOR: "set `terminated[i], truncated[i] = False, True` for that env",
        VEC_ENV: "set `dones[i] = infos[i]['TimeLimit.truncated'] = True` for that env",
    },
}

_SPECS = (PY_ENV, DM_ENV)  # the APIs that have specs in place of spaces

HINTS: dict[str, dict[str, str]] = {
    "space-invalid": {ANY: "$fix"},
    "space-invalid/refused": {ANY: "$fix"},
    "space-invalid/changed": {
        ANY: "Decide $observation_space and $action_space once, when the env is made, large enough "
        "for every episode.",
    },
    "space-invalid/no-size": {ANY: "Pass `max_size={$path: ...}` to wrap_env, and to the checker."},
    "api-invalid": {
        ANY: "$fix",
        DM_ENV: "Write `return dm_env.restart(observation)` in `reset`. In `step`, write "
        "`return dm_env.transition(reward, observation)`, and at an episode's end "
        "`return dm_env.termination(reward, observation)`.",
    },
    "api-invalid/refused": {ANY: "$fix"},
    "api-invalid/replay": {ANY: "Give `replay` only actions that $action_space holds."},
    "api-invalid/reset": {
        ANY: "End `reset` with `return observation, {}`; the dict is the info.",
        GYM: "End `reset` with `return observation`. Rename a method `_reset`, which only Gym "
        "before 0.10 called.",
        PY_ENV: "End `_reset` with `return ts.restart(observation)`.",
    },
    "api-invalid/seed": {
        ANY: "Declare `def reset(self, *, seed=None, options=None):`, and call "
        "`super().reset(seed=seed)` in it.",
    },
    "api-invalid/step": {
        ANY: "End every path of `step` with "
        "`return observation, reward, terminated, truncated, info`.",
        GYM: "End every path of `step` with `return observation, reward, done, info`.",
        PY_ENV: "End every path of `_step` with a time step: "
        "`return ts.transition(observation, reward)`, or at an episode's end "
        "`return ts.termination(observation, reward)`.",
        VECTOR: "End `step` with `return observations, rewards, terminated, truncated, infos`.",
        VEC_ENV: "End `step_wait` with `return observations, rewards, dones, infos`.",
    },
    "api-invalid/discount": {
        ANY: "Give the discount the form and the range that `time_step_spec()` declares, as "
        "`ts.transition(observation, reward, discount=1.0)` does, or declare this form there.",
        DM_ENV: "Give one discount from 0 to 1, as "
        "`dm_env.transition(reward, observation, discount=1.0)` does.",
    },
    "api-invalid/early-first": {
        ANY: "End each episode with `return ts.termination(observation, reward)` before the next "
        "starts, and clear any flag for its end in `_reset`.",
    },
    "api-invalid/no-first": {
        ANY: "Call `super().__init__(handle_auto_reset=True)` in `__init__`, so that the step "
        "after LAST resets the env.",
    },
    "api-invalid/kept-agent": {
        ANY: "Before `step` returns, write "
        "`self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]`. "
        "Put an agent that comes back into the list again on a later step.",
    },
    "api-invalid/autoreset": {
        ANY: "Set `metadata['autoreset_mode']` to the mode that the env really has, and keep to "
        "it. In 'NextStep', the call after an episode's end only resets that env, with reward 0 "
        "and no flag. In 'SameStep', the call that ends it resets it, and must give its last "
        "observation in `infos['final_obs']`. In 'Disabled', only `reset` does, and only for the "
        "envs in `options['reset_mask']`. A 'SameStep' env must obey that mask too.",
        VEC_ENV: "Reset an env in the `step_wait` that ends its episode.",
    },
    "api-invalid/final-obs": {
        ANY: "Before `step` resets the envs that ended, write "
        "`infos.update(final_obs=copy.deepcopy(observations), _final_obs=terminated | truncated)`. "
        "If it resets them only on the next call, set `metadata['autoreset_mode']` to 'NextStep' "
        "instead.",
    },
    "api-invalid/final-observation": {
        ANY: "Before an env is reset, set `infos[i]['terminal_observation'] = observation`.",
    },
    "obs-shape": {
        ANY: "$fix",
        **dict.fromkeys(
            _SPECS, "Return an array of $expected, or declare the true shape in $observation_space."
        ),
    },
    "obs-dtype": {ANY: "$fix"},
    "obs-dtype/cast": {
        ANY: "Return `np.asarray(value, dtype=$dtype)`, or declare the dtype that you return in "
        "$observation_space.",
    },
    "obs-dtype/iterator": {
        ANY: "Make an array of its items: `np.array(list(value), dtype=$dtype)`.",
    },
    "obs-structure": {
        ANY: "$fix",
        **dict.fromkeys(
            _SPECS,
            "Return just the parts that $observation_space declares, in the same kind of "
            "container, on the last step too.",
        ),
    },
    "obs-structure/dict": {
        ANY: "Declare a `spaces.Dict` with these keys in $observation_space, or return one array.",
        **dict.fromkeys(
            _SPECS,
            "Declare a dict of specs with these keys in $observation_space, or return one array.",
        ),
    },
    "obs-bounds": {
        ANY: "Keep the value inside its bounds, on the last step too, or widen $observation_space.",
    },
    "obs-not-finite": {
        ANY: "Look for a division by zero or an overflow; give a finite stand-in for 'nothing'.",
    },
    "obs-lossy-cast": {
        ANY: "Declare a dtype that holds the values in $observation_space, or round and clip them.",
    },
    "obs-lossy-cast/no-change": {
        ANY: "Rescale or centre the value, or declare a wider dtype in $observation_space.",
    },
    "obs-aliased": {ANY: "Return a new array, such as `self.state.copy()`, and a new dict."},
    "action-mutated": {ANY: "Change a copy, `copy.deepcopy(action)`, and not the action itself."},
    "reward-invalid": {
        ANY: "$fix",
        **dict.fromkeys(
            _SPECS,
            "Give a number for the reward, of the shape in `reward_spec()`, or mend that spec.",
        ),
    },
    **{f"reward-invalid/{case}": {ANY: "$fix"} for case in ("lost", "twice")},
    **{f"turn-invalid/{case}": {ANY: "$fix"} for case in ("stuck", "unended")},
    "reward-invalid/not-finite": {
        ANY: "Look for a division by zero or an overflow, and keep penalties moderate.",
    },
    "reward-invalid/extra-axis": {
        ANY: "Make it one number: `reward = np.asarray(reward).item()`.",
        **dict.fromkeys(
            (VECTOR, VEC_ENV), "Give one number for each env: `rewards = np.ravel(rewards)`."
        ),
        PY_ENV: "Give the reward the shape in `reward_spec()`, or mend that spec.",
    },
    "reward-invalid/dtype": {
        ANY: "Build the time step with `ts.transition(observation, reward)`, which casts the "
        "reward to float32, and declare no other dtype in `reward_spec()`.",
    },
    "flag-invalid": {
        ANY: "Return `bool(...)` of it, and check the order of the values that `step` returns.",
        GAME: "Give each agent True or False, in the order `observations, rewards, terminations, "
        "truncations, infos`.",
        TURNS: "Give each agent True or False in `self.terminations` and `self.truncations`.",
        **dict.fromkeys(
            (VECTOR, VEC_ENV),
            "Return an array with True or False for each env, and check the order of the values "
            "that $step returns.",
        ),
    },
    "info-invalid": {
        ANY: "Set `info = {}` when there is nothing to say; Gym's wrappers write into it.",
        GAME: "Set `infos = {agent: {} for agent in observations}` when there is nothing to say.",
        TURNS: "Set `self.infos = {agent: {} for agent in self.agents}` in `reset`.",
        VECTOR: "Set `infos = {}` when there is nothing to say.",
        VEC_ENV: "Set `infos = [{} for _ in range(self.num_envs)]` when there is nothing to say.",
    },
    "not-deterministic": {ANY: "Draw only from $generator. $seed_it"},
    "not-deterministic/unknown": {
        ANY: "The env keeps no unseeded generator of Python's or NumPy's. Look for one that is "
        "made with no seed and used at once, another library's, a clock, threads, or the order of "
        "a set.",
    },
    "not-deterministic/constructor": {
        ANY: "Draw in $reset, and not in `__init__`. Draw only from $generator. $seed_it",
    },
    "not-deterministic/one-seed": {
        ANY: "Look for a path that only this seed takes, and that draws from another generator.",
    },
    "not-deterministic/seed-zero": {
        ANY: "Write `if seed is not None:`, since `if seed:` and `seed or ...` drop seed 0.",
    },
    "state-leak": {
        ANY: "In $reset, restore all that $step changes: attributes, initial arrays, a physics "
        "world.",
    },
    "state-shared": {
        ANY: "Keep state on `self`, made in `__init__`, and not on the class or the module.",
    },
    "state-shared/generator": {
        ANY: "Do not seed or draw from `np.random` or `random`. Draw only from $generator. "
        "$seed_it",
    },
    "state-shared/factory": {ANY: "Make a new env at each call."},
    "never-ends": {
        ANY: "After some number of steps, $time_out. If episodes are just long, raise the "
        "checker's `steps`.",
    },
    "time-limit/stacked": {
        ANY: "Keep one. `gymnasium.make(id, max_episode_steps=N)` replaces the registered limit.",
        GYM: "Keep one. `gym.make(id).unwrapped` leaves out the registered limit, and so does a "
        "suite's `load` with `max_episode_steps=0`.",
        PY_ENV: "Keep one `TimeLimit` wrapper.",
    },
    "time-limit/terminated": {
        ANY: "If it is a time-out, $time_out, so that the discount is kept. If it is a real "
        "ending, or the horizon is part of the task, all is well.",
    },
    "time-limit/truncated": {ANY: "Keep one of the two limits."},
    "crash": {ANY: "Mend that line."},
    "crash/step": {
        ANY: "Mend that line: an agent takes every action that $action_space and the mask allow.",
    },
    "crash/space": {
        ANY: "Mend that line. Spaces and specs are read before the first reset, so set what they "
        "need in `__init__`.",
    },
    "crash/undefined": {
        ANY: "Define `$call` in the env's class.",
        GYM: "Define `$call` in the env's class. Rename a method `_$call`, which only Gym before "
        "0.10 called.",
    },
    "crash/exit": {
        ANY: "Return, or raise an ordinary exception: this ends the program that uses the env.",
    },
    "crash/process": {
        ANY: "Look at what the env does in native code, and for calls to `os._exit` or `abort`.",
    },
    "hang": {
        ANY: "Look for a loop or a wait with no end. If the env is only slow, raise the checker's "
        "`step_timeout`.",
    },
    "memory-growth": {
        ANY: "Look for a list or a cache that every step adds to; clear it in $reset, or bound it.",
    },
    "mask-invalid": {ANY: "$fix"},
    "mask-invalid/values": {ANY: "Give 1 for each action that is allowed and 0 for the others."},
    "mask-invalid/nested": {ANY: "Move the key 'action_mask' to the outermost dict."},
    "mask-invalid/empty": {
        ANY: "Always allow one action, such as 'pass', or end the episode.",
        TURNS: "Never give `self.agent_selection` to a live agent that has no move. Pass the turn "
        "on, allow a 'pass', or set `self.terminations[agent] = True` for every agent.",
    },
    "mask-invalid/reset": {
        ANY: "Give the mask at reset too, in the info or the observation.",
        **dict.fromkeys(
            (GYM, VEC_ENV),
            "Give the mask in a Dict observation, under the key 'action_mask', or from a method "
            "`action_masks()`: `reset` has no info.",
        ),
    },
    "render-invalid/mode": {ANY: "Add the mode to `metadata['render_modes']`."},
    "render-invalid/raises": {
        ANY: "Make `render` work in this mode, or take it out of `metadata`."
    },
    "render-invalid/text": {ANY: "Return the text from `render`, and do not print it."},
    "render-invalid/frame": {
        ANY: "Return such an array from `render`, or take the mode out of `metadata`. "
        "`frame[..., :3]` drops an alpha channel.",
    },
    "render-invalid/size": {ANY: "Draw every frame at one size; video needs that."},
    "tf-failure": {ANY: "Mend any other error first; this may follow from it."},
    "tf-failure/name": {
        ANY: "TensorFlow names ops after the keys and names in $observation_space: use only "
        "letters, digits and _ . - in them.",
    },
    "tf-failure/op": {
        ANY: "Mend any other error first; this may follow from it. Under `tf.function`, the env "
        "may be called from another thread. If it is tied to one, use "
        "`tfa_bridge.to_tf_env(factory, isolation=True)`.",
    },
    "obs-constant": {
        ANY: "Look for a value that is never written, or is written to the wrong index; drop what "
        "is unused. If only skilled play changes it, all is well.",
    },
    "obs-constant/episode": {
        ANY: "Build the observation anew in $step, from the state that it has changed. If only "
        "skilled play changes it, all is well.",
    },
    "action-ignored": {
        ANY: "Look for an action that $step never reads, or overwrites; take what is unused out of "
        "$action_space. If it matters only in states that random play does not reach, all is well.",
    },
    "no-signal": {
        ANY: "Check that the reward is reached and depends on the actions. If it is only hard to "
        "reach, add shaping or an easier start, since an agent begins with random play too.",
    },
    "no-signal/mask": {
        ANY: "See whether the action mask is inverted: 1 must mean that the action is allowed.",
    },
    "scale": {
        ANY: "For a loop of your own, rescale them to about -1 to 1, or adapt the env with "
        "`normalize=True`. `train` scales them itself.",
    },
    "scale/reward": {
        ANY: "For a loop of your own, multiply them by about `$factor`, in the env or with the "
        "agent's `reward_scale_factor`. `train` scales them itself.",
    },
    "obs-channels-first": {
        ANY: "Return `np.moveaxis(image, -3, -1)`, and declare the shape `$shape` in "
        "$observation_space.",
    },
}


def hint_for(fault: Fault, api: str) -> str:
    """What the author of an env of this API should do about the fault."""
    terms = {name: _cell(cells, api) for name, cells in _TERMS.items()}
    return Template(_cell(HINTS[fault.kind], api)).substitute({**terms, **fault.values})


def _cell(cells: dict[str, str], api: str) -> str:
    return cells.get(api) or cells.get(GAME if api == TURNS else ANY) or cells[ANY]
