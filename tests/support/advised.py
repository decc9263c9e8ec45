"""One sound env in each API, as source with `$slots` in which a test puts a fault or its mend."""

import copy
import re
import sys
import threading
import time
import traceback
from functools import partial

import gym
import gymnasium
import numpy as np
import pytest

import tfa_bridge

from tf_agents.environments import PyEnvironment, wrappers
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import time_step as ts

_SHARED = """
    metadata = $metadata
    kept = [0]

    def __init__(self, render_mode=None):
        $base_init
        self.render_mode, self.x, self.t, self.coin = render_mode, 0, 0, 0
        self.declare($space, $actions)
        $init

    def begin(self):
        self.x = self.t = 0
        $start

    def advance(self, action):
        $copy
        $move
        self.t += 1

    def observe(self):
        value = image = $observe
        return $convert

    $method
"""
_SPACES = """
    def declare(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
"""
_SPECS = """
    def declare(self, observations, actions):
        self.specs = observations, actions

    def observation_spec(self):
        return $read_space

    def action_spec(self):
        return self.specs[1]
"""
_SOURCES = {
    "gymnasium": f"""
class Env(gymnasium.Env):{_SHARED}{_SPACES}
    $signature
        $seeding
        self.begin()
        observation = self.observe()
        $first

    def step(self, action):
        self.advance(action)
        observation, reward, info = self.observe(), $reward, $info
        terminated = truncated = $flag
        $tweak
        if self.t == $horizon:
            $end
        $give
""",
    "gym": f"""
class Env(gym.Env):{_SHARED}{_SPACES}
    def reset(self):
        self.begin()
        observation = self.observe()
        $first

    def step(self, action):
        self.advance(action)
        observation, reward, done, info = self.observe(), $reward, $flag, $info
        $tweak
        if self.t == $horizon:
            $end
        $give
""",
    "py_environment": f"""
class Env(PyEnvironment):{_SHARED}{_SPECS}
    def _reset(self):
        self.begin()
        observation = self.observe()
        $first

    def _step(self, action):
        self.advance(action)
        observation, reward = self.observe(), $reward
        $tweak
        if self.t == $horizon:
            $end
        $give
""",
    "dm_env": f"""
class Env(dm_env.Environment):{_SHARED}{_SPECS}
    def reset(self):
        self.begin()
        observation = self.observe()
        $first

    def step(self, action):
        self.advance(action)
        observation, reward = self.observe(), $reward
        $tweak
        if self.t == $horizon:
            $end
        $give
""",
    "pettingzoo": f"""
class Env(pettingzoo.ParallelEnv):{_SHARED}
    def declare(self, observations, actions):
        self.specs = observations, actions
        $list_agents

    def observation_space(self, agent):
        return $read_space

    def action_space(self, agent):
        return self.specs[1]

    def reset(self, seed=None, options=None):
        $seeding
        self.begin()
        self.agents = ["a", "b"]
        observations = dict.fromkeys(self.agents, self.observe())
        $first

    def step(self, actions):
        self.advance(actions["a"])
        each = partial(dict.fromkeys, self.agents)
        observations, reward, infos = each(self.observe()), $reward, each($info)
        terminations, truncations = each($flag), each(False)
        $tweak
        rewards = each(reward)
        for agent in self.agents if self.t == $horizon else ():
            $end
        $give
""",
    "vector": f"""
class Env(gymnasium.vector.VectorEnv):{_SHARED}
    num_envs = 2

    def declare(self, observations, actions):
        self.single_observation_space, self.single_action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        $seeding
        self.begin()
        self.is_over = False
        return self.observe(), {{}}

    def step(self, actions):
        if self.is_over:
            return self.reset()[0], np.zeros(2), np.zeros(2, bool), np.zeros(2, bool), {{}}
        self.advance(actions[0])
        observations, rewards, infos = self.observe(), lift($reward), $info
        terminated, truncated = lift($flag), np.zeros(2, bool)
        $tweak
        for i in range(2) if self.t == $horizon else ():
            $end
        self.is_over = truncated[0] or terminated[0] is np.True_
        $give
""",
    "vec_env": f"""
class Env:{_SHARED}{_SPACES}
    num_envs = 2

    def reset(self):
        self.begin()
        return self.observe()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        self.advance(self.actions[0])
        observations, rewards, dones = self.observe(), lift($reward), lift($flag)
        infos = $info
        $tweak
        if self.t == $horizon:
            for i in range(2):
                observation = first_lane(observations)
                $final
                $end
            if dones.all():
                observations = self.reset()
        $give
""",
}

_SOUND = {
    "metadata": "{}",
    "space": "box((2,))",
    "actions": "box((), np.int64, 0, 2)",
    "read_space": "self.specs[0]",
    "move": "self.x += float(np.sum(action)) - 1",
    "observe": "lift(np.float32([self.x, self.t]))",
    "convert": "value",
    "reward": "self.x / 10",
    "flag": "False",
    "info": "{}",
    "horizon": "5",
    "target": "Env",
}
_OWN = {
    "gymnasium": {
        "signature": "def reset(self, *, seed=None, options=None):",
        "first": "return observation, {}",
        "end": "truncated = True",
        "death": "terminated = True",
        "give": "return observation, reward, terminated, truncated, info",
    },
    "gym": {
        "first": "return observation",
        "end": "done, info = True, {'TimeLimit.truncated': True}",
        "death": "done = True",
        "give": "return observation, reward, done, info",
    },
    "py_environment": {
        "base_init": "super().__init__(True)",
        "first": "return ts.restart(observation)",
        "end": "return ts.truncation(observation, reward)",
        "death": "return ts.termination(observation, reward)",
        "give": "return ts.transition(observation, reward)",
    },
    "dm_env": {
        "first": "return dm_env.restart(observation)",
        "end": "return dm_env.truncation(reward, observation)",
        "death": "return dm_env.termination(reward, observation)",
        "give": "return dm_env.transition(reward, observation)",
    },
    "pettingzoo": {
        "list_agents": "self.possible_agents = ['a', 'b']",
        "first": "return observations, {}",
        "end": "truncations[agent] = True",
        "death": "terminations[agent] = True",
        "give": "return observations, rewards, terminations, truncations, infos",
    },
    "vector": {
        "metadata": "{'autoreset_mode': 'NextStep'}",
        "end": "truncated[i] = True",
        "death": "terminated[i] = True",
        "give": "return observations, rewards, terminated, truncated, infos",
    },
    "vec_env": {
        "info": "[{}, {}]",
        "final": "infos[i] = {'terminal_observation': observation}",
        "end": "dones[i], infos[i] = True, {**infos[i], 'TimeLimit.truncated': True}",
        "death": "dones[i] = True",
        "give": "return observations, rewards, dones, infos",
    },
}
APIS = tuple(_SOURCES)


def build(api, folder, **slots):
    """The target that these slots give. A slot may name another, and is `pass` if it is not set."""
    slots = {**_SOUND, **_OWN[api], **slots}
    source = f"{_SOURCES[api]}\ntarget = $target\n"
    for _ in range(2):
        source = re.sub(r"\$(\w+)", lambda match: slots.get(match[1], "pass"), source)
    file = folder / f"env_{len(list(folder.iterdir()))}.py"
    file.write_text(source)
    modules = copy, gym, gymnasium, sys, tfa_bridge, threading, time, traceback
    names = {module.__name__: module for module in modules}
    if api in ("dm_env", "pettingzoo"):
        names[api] = pytest.importorskip(api)
    names.update(np=np, ts=ts, partial=partial, PyEnvironment=PyEnvironment, wrappers=wrappers)
    names.update(_helpers(api), __name__="advised_env")
    exec(compile(source, file, "exec"), names)
    return names["target"]


def _helpers(api):
    spec = BoundedArraySpec if api == "py_environment" else None
    if api == "dm_env":
        spec = pytest.importorskip("dm_env.specs").BoundedArray
    spaces = (gym if api == "gym" else gymnasium).spaces

    def box(shape, dtype=np.float32, low=-99, high=99):
        if spec:
            return spec(shape, dtype, low, high)
        is_index = dtype is np.int64 and not shape
        return spaces.Discrete(high + 1) if is_index else spaces.Box(low, high, shape, dtype)

    def lift(value):
        """One lane's value, as the API gives it."""
        return np.array([value] * 2) if api in ("vector", "vec_env") else value

    def first_lane(batch):
        return {k: v[0] for k, v in batch.items()} if isinstance(batch, dict) else batch[0]

    return {
        "box": box,
        "keyed": dict if spec else spaces.Dict,
        "lift": lift,
        "first_lane": first_lane,
    }
