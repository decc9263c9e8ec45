"""SuperSuit's vector envs, bare or under Stable-Baselines3's wrappers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..layers import TRUNCATED_KEY, inherits, innermost, layers, shadowed
from .vec_env import VecEnvSource


class SuperSuitSource(VecEnvSource):
    """A VecEnv whose innermost layer takes and returns what Gymnasium's envs do.

    SuperSuit's wrapper for Stable-Baselines3 drops the seed, the options and the time-outs, so
    all three are exchanged with the innermost layer.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._reset_infos: Any = None
        self._has_seed_method = True  # in effect: it takes one number
        self.abilities = replace(
            self.abilities, takes_seed=True, takes_options=True, takes_action_list=False
        )

    @staticmethod
    def accepts(env: object) -> bool:
        return VecEnvSource.accepts(env) and inherits(innermost(env), "gymnasium", "VectorEnv")

    def reset(self, seed: list[int] | None, options: object) -> Any:
        stock = self.base.reset

        def reset(**_: object) -> tuple[Any, Any]:
            observations, infos = stock(seed=seed and seed[0], options=options)
            if infos and not isinstance(infos[0], Mapping):  # (lane, info) pairs by process
                by_start = zip(self.base.idx_starts, infos, strict=False)
                found = {start + lane: info for start, pairs in by_start for lane, info in pairs}
                infos = [found.get(lane, {}) for lane in range(self.size)]
            self._reset_infos = infos
            return observations, infos

        with shadowed(self.base, "reset", reset):
            return self.env.reset()

    def reset_infos(self) -> Any:
        return self._reset_infos

    def _step(self, action: Any) -> Any:
        self._reset_infos = None  # a lane's own resets put theirs into the step's info
        with shadowed(self.base, "step_wait", partial(_mark_time_outs, self.base.step_wait)):
            return super()._step(action)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        base = "env" + ".venv" * (len(layers(self.env)) - 1)
        reset = [f"result = {base}.reset(seed={{seed}}, options={options})"]
        return reset, ["result = env.step(action)"]


def _mark_time_outs(step_wait: Callable[[], Any]) -> Any:
    *result, infos = step_wait()
    flags = zip(infos, result[2], result[3], strict=True)
    return *result, [{**x, TRUNCATED_KEY: True} if cut and not end else x for x, end, cut in flags]
