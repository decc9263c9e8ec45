"""The setting `log_info`: entries of the info at each episode's end, as figures of the history."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .._agents import AdaptedEnvironment, Nest
from .._options import nearest
from .._sources.masks import lane_infos
from .._sources.results import LAST, final_info
from .._spaces.errors import show, show_some
from .figures import ALL
from .history import COLUMNS, OF_GAMES, History
from .steps import Step

_PATIENCE = 20  # the episodes after which a key that none has had is taken for a mistake
_EVALUATED = "eval_"


def _column(key: str) -> str:
    is_taken = key in (*COLUMNS, *ALL) or _EVALUATED + key in OF_GAMES
    return f"info_{key}" if is_taken or key.startswith(_EVALUATED) else key


def mean_of(key: str, values: Iterable[object]) -> float:
    """Leaves out None and NaN, which stand for an episode without the key."""
    known = [x for value in values if not math.isnan(x := _number(key, value))]
    return float(np.mean(known)) if known else math.nan


def _number(key: str, value: object) -> float:
    is_plain = isinstance(value, (int, float, np.generic, np.ndarray))
    if is_plain and (array := np.asarray(value)).size == 1 and array.dtype.kind in "biuf":
        return float(array.item())
    if value is None:
        return math.nan
    raise ValueError(
        f"settings: log_info: expected info[{key!r}] to be a number or a bool, found "
        f"{show(value)}. Give each figure a key of its own."
    )


def evaluated(info: Mapping[str, Nest]) -> dict[str, float]:
    """Gives the history's figures for the `info` of an evaluation."""
    return {_EVALUATED + _column(key): mean_of(key, values) for key, values in info.items()}


class InfoWatcher:
    """Reads the info only on the steps at which an episode ends."""

    def __init__(self, env: AdaptedEnvironment, keys: Sequence[str], history: History) -> None:
        """Adds its columns to the history."""
        self._env, self._history, self._episodes = env, history, 0
        self._values: dict[str, list[float]] = {key: [] for key in keys}
        self._seen: dict[object, None] = {}
        history.names += [x + _column(key) for key in self._values for x in ("", _EVALUATED)]

    def __call__(self, step: Step, steps: int) -> None:
        if not (ended := (step.valid & (step.next_step_type == LAST)).nonzero()[0].tolist()):
            return
        infos, was_patient = lane_infos(self._env), self._episodes < _PATIENCE
        for info in ({**infos[lane], **final_info(infos[lane])} for lane in ended):
            self._seen |= dict.fromkeys(info)
            for key, values in self._values.items():
                values.append(_number(key, info.get(key)))
        self._episodes += len(ended)
        if was_patient and self._episodes >= _PATIENCE:
            self.require_seen()

    def figures(self) -> dict[str, float]:
        """Gives each key's mean over the episodes since the last call."""
        values, self._values = self._values, {key: [] for key in self._values}
        return {_column(key): mean_of(key, each) for key, each in values.items()}

    def require_seen(self) -> None:
        """Raises ValueError for a key that no episode of the run has had, if any has ended."""
        for key in self._values.keys() - self._seen if self._episodes else ():
            if np.isnan(self._history.columns()[_column(key)]).all():
                found = f"only {show_some(self._seen)}" if self._seen else "no keys"
                raise ValueError(
                    f"settings: log_info: expected {key!r} in the info of an episode's last step, "
                    f"and {self._episodes} episodes had {found}."
                    f"{nearest(key, map(str, self._seen))} Give it at the end of every episode, or "
                    "take it out of log_info."
                )
