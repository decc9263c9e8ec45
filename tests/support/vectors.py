"""Vector envs of each convention, over given single envs."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array


def sync(mode):
    return partial(SyncVectorEnv, autoreset_mode=mode, copy=False)


def in_processes(mode, shared_memory):
    return partial(
        AsyncVectorEnv, autoreset_mode=mode, shared_memory=shared_memory, context="spawn"
    )


class HandMadeVecEnv:
    """The VecEnv convention, as users write it: with reused buffers and a list as metadata."""

    metadata = ["human"]

    def __init__(self, factories, keeps_final=True):
        self.lanes = [factory() for factory in factories]
        self.num_envs = len(self.lanes)
        self.observation_space = self.lanes[0].observation_space
        self.action_space = self.lanes[0].action_space
        self.keeps_final = keeps_final
        self.buf_obs = create_empty_array(self.observation_space, self.num_envs)
        self.buf_rews = np.zeros(self.num_envs, np.float32)
        self.buf_dones = np.zeros(self.num_envs, bool)

    def reset(self):
        observations = [lane.reset()[0] for lane in self.lanes]
        return concatenate(self.observation_space, observations, self.buf_obs)

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, infos = [], []
        for i, lane in enumerate(self.lanes):
            observation, self.buf_rews[i], terminated, truncated, info = lane.step(self.actions[i])
            self.buf_dones[i] = terminated or truncated
            if self.buf_dones[i]:
                info["TimeLimit.truncated"] = truncated and not terminated
                if self.keeps_final:
                    info["terminal_observation"] = observation
                observation = lane.reset()[0]
            observations.append(observation)
            infos.append(info)
        observations = concatenate(self.observation_space, observations, self.buf_obs)
        return observations, self.buf_rews, self.buf_dones, infos


class WithEnvMethod(HandMadeVecEnv):
    """As Stable-Baselines3's SubprocVecEnv, whose lanes are out of reach but for this method."""

    def env_method(self, name, *arguments, indices=None, **keywords):
        indices = range(self.num_envs) if indices is None else indices
        return [getattr(self.lanes[i], name)(*arguments, **keywords) for i in indices]


class WithEnvs(HandMadeVecEnv):
    """As a DummyVecEnv, which steps the envs in its `envs`."""

    lanes = property(lambda self: self.envs, lambda self, envs: setattr(self, "envs", envs))


class Clocks(gymnasium.vector.VectorEnv):
    """A native vector env: lane i ends every i + 2 steps. It may declare a mode that it lacks."""

    def __init__(self, real, declared=None, reward=1.0, gives_final=False, obeys_mask=True):
        self.num_envs, self.real, self.reward = 3, real, reward
        self.gives_final, self.obeys_mask = gives_final, obeys_mask
        self.metadata = {"autoreset_mode": declared or real}
        self.single_observation_space = spaces.Box(0, 1e6, (1,))
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, 3)
        self.action_space = batch_space(self.single_action_space, 3)
        self.t, self.done = np.zeros(3), np.zeros(3, bool)

    def _observe(self):
        return self.t[:, None].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        lanes = (options or {}).get("reset_mask", ...) if self.obeys_mask else ...
        self.t[lanes], self.done[lanes] = 0, False
        return self._observe(), {}

    def step(self, actions):
        self.t += 1
        rewards, info = np.full(3, self.reward), {}
        if self.real is AutoresetMode.NEXT_STEP:
            self.t[self.done], rewards[self.done] = 0, 0
        self.done = self.t >= np.arange(3) + 2
        if self.real is AutoresetMode.SAME_STEP:
            if self.gives_final:
                info = {"final_obs": self._observe(), "_final_obs": self.done.copy()}
            self.t[self.done] = 0
        return self._observe(), rewards, self.done.copy(), np.zeros(3, bool), info
