"""What runs inside each of AsyncVectorEnv's processes.

The lane resets itself and packs its own results, so to Gymnasium it is an env that never ends,
with commands as actions and replies as observations. That gives both modes of `load_batch` the
same values for every kind of space, and keeps tracebacks whole.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from typing import Any, NamedTuple

import cloudpickle
import gymnasium

from .._episodes.lane import Lane
from .._episodes.options import warn_of_inner_limit
from .._sources.child_processes import dump_stacks_to
from .._sources.copying import allow_legacy_pickling
from .._sources.gym_wrappers import apply_gym_wrappers
from .._sources.opening import open_single_source
from .._spaces import nest
from .._spaces.custom import CONVERSIONS
from .._spaces.errors import BridgeWarning, SpaceError
from .plan import LanePlan, require_distinct


class Failure(NamedTuple):
    """The reply in place of (value, warnings)."""

    error: SpaceError | None = None
    traceback: str | None = None


class _Bytes(gymnasium.Space[bytes]):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bytes)


class Worker(gymnasium.Env[bytes, bytes]):
    observation_space = action_space = _Bytes()
    _lane: Lane

    def __init__(self) -> None:
        self._warnings: list[str] = []

    def step(self, action: bytes) -> tuple[bytes, float, bool, bool, dict[str, Any]]:
        try:
            command, argument = pickle.loads(action)
            value = getattr(self, f"_on_{command}")(argument)
            # A step's results are plain data; the rest may be of classes from the user's script.
            reply = (pickle if command == "advance" else cloudpickle).dumps((value, self._warnings))
        except SpaceError as error:
            reply = cloudpickle.dumps(Failure(error=error))
        except BaseException:
            reply = cloudpickle.dumps(Failure(traceback=traceback.format_exc()))
        self._warnings.clear()
        return reply, 0.0, False, False, {}

    def _on_prepare(self, stack_file: str) -> None:
        # Ctrl-C reaches the whole process group; the parent decides what it ends.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        dump_stacks_to(stack_file)
        show_others = warnings.showwarning

        def show(message: Any, category: type[Warning], *rest: Any, **keywords: Any) -> None:
            if category is BridgeWarning:
                self._warnings.append(str(message))
            else:
                show_others(message, category, *rest, **keywords)

        warnings.showwarning = show

    def _on_build(self, order: tuple[LanePlan, list[tuple[str, bytes]], bool]) -> Any:
        plan, conversions, test_factory = order
        wrapped = plan.factory()
        env = apply_gym_wrappers(wrapped, plan.wrappers)
        # Only spaces from modules that the env has loaded: another might import TensorFlow.
        CONVERSIONS.update(
            pickle.loads(entry) for home, entry in conversions if home in sys.modules
        )
        self._lane = Lane(open_single_source(env), plan.options, wrapped)
        if test_factory:
            spare = plan.factory()
            try:
                require_distinct(spare, self._lane.gym)
            except ValueError as error:
                return error
            getattr(spare, "close", lambda: None)()
        warn_of_inner_limit(self._lane.source, plan.options.max_episode_steps)
        allow_legacy_pickling()
        return self._lane.codecs

    def _on_start(self, _: None) -> Any:
        return self._lane.reset()

    def _on_advance(self, action: Any) -> Any:
        outcome, reward, observation = self._lane.advance(action)
        # Floats and bytes pickle many times faster than NumPy's scalars and arrays.
        reward = float(reward) if self._lane.codecs.rewards.is_scalar else reward
        arrays = nest.leaves(observation)
        return outcome, reward, [a if a.dtype.hasobject else a.tobytes() for a in arrays]

    def _on_seed(self, seed: int | None) -> None:
        self._lane.seed(seed)

    def _on_options(self, options: Any) -> None:
        self._lane.set_reset_options(options)

    def _on_info(self, _: None) -> Any:
        return self._lane.info

    def _on_render(self, mode: str) -> Any:
        return self._lane.render(mode)

    def _on_close(self, _: None) -> None:
        self._lane.close()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
