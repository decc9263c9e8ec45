"""One env of any generation, speaking in arrays that match its specs."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._episodes.info_keys import InfoObserver
from .._episodes.options import EnvOptions
from .._sources import rendering
from .._sources.layers import find_attribute, is_vector_env, require_gym_env
from .._spaces.describe import describe
from .._spaces.rewards import FLOAT32_MAX, Rewards
from .calls import MID, TERMINATED, TRUNCATED, Resets, as_flag, five_values
from .lives import Lives

_PLAIN_REWARDS = frozenset({float, int, np.float64, np.int64, np.int32})


class Codecs:
    """All that follows from an env's spaces. The lanes of a batch share one."""

    def __init__(self, env: Any, options: EnvOptions, prefix: str = "") -> None:
        spaces = options.spaces
        self.observations = describe(
            getattr(env, f"{prefix}observation_space"), "observation", spaces
        )
        self.actions = describe(getattr(env, f"{prefix}action_space"), "action", spaces)
        self.rewards = Rewards(find_attribute(env, f"{prefix}reward_space", None))
        self.info: InfoObserver | None = None

    @property
    def observation_structure(self) -> Any:
        return self.observations.structure if self.info is None else self.info.structure

    def observe_info(self, options: EnvOptions, first_info: Any) -> None:
        if options.info_keys and self.info is None:
            self.info = InfoObserver(
                options.info_keys, self.observations, self.actions, options.spaces, first_info
            )


class EncodedEnv:
    def __init__(self, env: Any, options: EnvOptions) -> None:
        require_gym_env(env)
        if is_vector_env(env):
            raise TypeError(
                f"Expected a single env, found the vector env {type(env).__name__}. Pass it to "
                "tfa_bridge.wrap_env, which returns a batched PyEnvironment."
            )
        self.env = env
        self.info: Any = None
        self.done = True
        self._render_kwargs = options.render_kwargs
        codecs = Codecs(env, options)
        want_info = bool(options.info_keys or options.terminal_on_life_loss)
        self.resets = Resets(env, codecs.observations, want_info=want_info)
        self.resets.set_options(options.reset_options)
        self.lives = None
        if options.terminal_on_life_loss:
            self.lives = Lives(self.resets, options.max_episode_steps)
        self._stepper: Any = self.lives or env
        codecs.observe_info(options, lambda: self.resets.reset()[1])
        self.use(codecs)

    def use(self, codecs: Codecs) -> None:
        self.codecs = codecs
        self._observations = codecs.observations
        self._observer = codecs.info
        self._plain_rewards = _PLAIN_REWARDS if codecs.rewards.is_scalar else frozenset()

    def reset(self) -> Any:
        observation, self.info = (self.lives or self.resets).reset()
        self.done = False
        observation = self._observations.encode(observation)
        if self._observer is None:
            return observation
        return self._observer.attach(observation, self.info, first=True, last=False)

    def step(self, action: Any) -> tuple[int, Any, Any]:
        """Takes an action in the env's own form; gives the outcome, reward and observation."""
        result = self._stepper.step(action)
        if type(result) is not tuple:
            result = five_values(result)
        if len(result) == 4 and result[2] is False:  # old Gym's usual step, spared a call
            observation, reward, terminated, self.info = result
            truncated = False
        else:
            observation, reward, terminated, truncated, self.info = (
                result if len(result) == 5 else five_values(result)
            )
        if terminated is not False and as_flag(terminated, "terminated"):
            outcome, self.done = TERMINATED, True
        elif truncated is not False and as_flag(truncated, "truncated"):
            outcome, self.done = TRUNCATED, True
        else:
            outcome, self.done = MID, False
        if type(reward) not in self._plain_rewards or not -FLOAT32_MAX <= reward <= FLOAT32_MAX:
            reward = self._encode_reward(reward)
        observation = self._observations.encode(observation)
        if self._observer is not None:
            observation = self._observer.attach(observation, self.info, first=False, last=self.done)
        return outcome, reward, observation

    def _encode_reward(self, reward: Any) -> Any:
        if type(reward) is np.float32 and self._plain_rewards and abs(float(reward)) <= FLOAT32_MAX:
            return reward
        return self.codecs.rewards.encode(reward)

    def render(self, mode: str) -> Any:
        return rendering.render(self.env, mode, self._render_kwargs)

    def close(self) -> Any:
        return self.env.close() if hasattr(self.env, "close") else None
