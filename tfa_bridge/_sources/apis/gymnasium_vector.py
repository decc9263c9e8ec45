"""The vector envs of Gymnasium 1.0 and later: sync, async and native."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.codec import Codec
from ..._spaces.errors import SpaceError, show, warn
from .. import Abilities, Autoreset
from ..layers import inherits, takes
from ..results import FLAGS
from .vector import NoOptions, VectorSource, are_equal

_MASK_OPTION = "reset_mask"
# Gymnasium's wrappers whose results follow from one call alone. A subclass may add state.
_STATELESS = (
    *("TransformObservation", "FilterObservation", "FlattenObservation", "GrayscaleObservation"),
    *("ResizeObservation", "ReshapeObservation", "RescaleObservation", "DtypeObservation"),
    *("TransformAction", "ClipAction", "RescaleAction", "TransformReward", "ClipReward"),
    *("VectorizeTransformObservation", "VectorizeTransformAction", "VectorizeTransformReward"),
    *("DictInfoToList", "ArrayConversion", "JaxToNumpy"),
)
# Kept by env and not by source, since the same env may be checked first and wrapped later.
_PENDING: weakref.WeakKeyDictionary[object, np.ndarray] = weakref.WeakKeyDictionary()
_HAS_FAILED: weakref.WeakSet[object] = weakref.WeakSet()


class GymnasiumVectorSource(VectorSource):
    """A Gymnasium vector env, in any of its three autoreset modes."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.is_async = inherits(self.base, "gymnasium", "AsyncVectorEnv")
        self._is_native = not (self.is_async or inherits(self.base, "gymnasium", "SyncVectorEnv"))
        self._codec: Codec | None = None
        self._attributes: dict[str, Sequence[object]] = {}  # for new workers
        declared = declared_mode(env, self.base)
        mode = Autoreset.NEXT_STEP if declared is None else _read_mode(declared)
        self.abilities = Abilities(
            "vector",
            autoreset=mode,
            takes_seed=takes(env, "reset", "seed") or callable(getattr(env, "seed", None)),
            takes_options=takes(env, "reset", "options"),
            may_ignore_reset_mask=self._is_native and mode is not Autoreset.DISABLED,
            is_mode_guessed=declared is None,
            may_overwrite_final_observation=not self.has_lane_envs,
        )
        # Its workers forget to clear a finished lane's automatic reset when they are told to reset.
        self._keeps_resets_pending = (
            self.is_async and mode is Autoreset.NEXT_STEP and not self.base.shared_memory
        )
        self._is_plain = not self.is_async and mode is not Autoreset.SAME_STEP

    @staticmethod
    def accepts(env: object) -> bool:
        return hasattr(env, "num_envs") and hasattr(env, "single_observation_space")

    def reset(self, seed: list[int] | None, options: object) -> Any:
        if self._has_failed:
            self._restart_workers()
        self._call(self._clear_pending, np.ones(self.size, bool))
        return self._call(super().reset, seed, options)

    def seeded_reset(self, seed: int | list[int], keywords: Mapping[str, object]) -> Any:
        if isinstance(seed, list) and self._is_native:
            # The API promises only that one number works. Some take an array, as ale-py does.
            for each in (seed, np.array(seed)):
                with suppress(Exception):
                    return self.env.reset(seed=each, **keywords)
            raise ValueError(f"seed: {self.name} takes one seed, not a list. Pass one number.")
        return super().seeded_reset(seed, keywords)

    def step(self, action: Any) -> Any:
        if self._codec is not None:
            return self._checked_step(self._codec, action)
        if self._is_plain and self.guards[0].codec is None:
            return self.env.step(action)
        result = self._call(super().step, action)
        if self._keeps_resets_pending:
            _PENDING[self.base] = np.logical_or(*result[FLAGS])
        return result

    def check_casts(self, codec: Codec) -> None:
        dtypes = [leaf.dtype for leaf in nest.leaves(codec.structure)]
        if not self._is_plain or any(x.kind in "iu" and x.itemsize < 8 for x in dtypes):
            super().check_casts(codec)
        elif self.is_bare and not self._is_native:  # a fault shows, so no lane needs a guard
            self._codec = codec

    def _checked_step(self, codec: Codec, action: Any) -> Any:
        """Steps a SyncVectorEnv, and looks at its lanes' own values if its cast went wrong."""
        try:
            result = self.env.step(action)
        except TypeError:
            list(map(codec.encode, getattr(self.base, "_env_obs", ())))
            raise
        if any(
            getattr(x, "dtype", None) == np.float32 and np.isinf(x).any()
            for x in nest.leaves(result[0])
        ):
            list(map(codec.encode, getattr(self.base, "_env_obs", ())))
        return result

    def _clear_pending(self, lanes: np.ndarray) -> None:
        """Lets these lanes do any automatic reset that they would repeat after the next reset."""
        if not self._keeps_resets_pending:
            return
        from gymnasium.vector.utils import create_empty_array

        base = self.base
        if base not in _PENDING:
            _PENDING[base] = np.zeros(self.size, bool)
            blank = create_empty_array(base.single_observation_space, self.size, np.zeros)
            if not are_equal(base.observations, blank):  # it has run before, and only a step tells
                base.reset()
                _PENDING[base] = np.logical_or(*base.step(base.action_space.sample())[FLAGS])
        for lane in np.flatnonzero(_PENDING[base] & lanes).tolist():
            self.tell_worker(lane, "step", None)
        _PENDING[base] &= ~lanes

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        if not self.is_async:
            super().set_attr(name, values)
        self._call(self.base.set_attr, name, values)
        self._attributes[name] = values

    def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Calls a method, and remembers if that leaves an AsyncVectorEnv's workers unusable."""
        if not self.is_async:
            return method(*arguments)
        _HAS_FAILED.add(self.base)
        result = method(*arguments)
        _HAS_FAILED.discard(self.base)
        return result

    @property
    def _has_failed(self) -> bool:
        return self.is_async and self.base in _HAS_FAILED

    def _restart_workers(self) -> None:
        """Builds an AsyncVectorEnv anew, in place, after a call has failed.

        An exception ends an AsyncVectorEnv's worker, and Ctrl-C leaves its answers unread.
        """
        with warnings.catch_warnings(), suppress(Exception):
            warnings.simplefilter("ignore")
            for process in self.base.processes:
                process.kill()
            self.base.close(terminate=True)
        kind = next(cls for cls in type(self.base).__mro__ if cls.__name__ == "AsyncVectorEnv")
        names = inspect.signature(kind).parameters
        self.base.closed = False
        vars(kind)["__init__"](self.base, **{name: getattr(self.base, name) for name in names})
        _HAS_FAILED.discard(self.base)
        _PENDING.pop(self.base, None)
        for name, values in self._attributes.items():
            self.base.set_attr(name, values)
        warn(
            f"{self.name}: the failure ended its workers, so its envs have been made anew, with "
            "only the attributes that were set through the batch."
        )

    def _may_keep_state(self, wrapper: Any) -> bool:
        return not _is_stateless(wrapper)

    def lane_reset_obstacle(self) -> str | None:
        return self.wrapper_obstacle()

    def reset_lanes(self, lanes: np.ndarray, options: Any) -> Any:
        options = NoOptions() if options is None else dict(options)
        options[_MASK_OPTION] = lanes.copy()
        self._call(self._clear_pending, lanes)
        with self.guarded_lanes():
            return self._call(lambda: self.env.reset(options=options))

    def has_mask_method(self) -> bool:
        if self.is_async and not (self._has_failed or self.base.closed):
            return all(self.base.call("has_wrapper_attr", "action_masks"))
        return super().has_mask_method()

    def lane_masks(self, wanted: Sequence[bool] | None = None) -> Any:
        # Calling a method that the lanes lack would end their workers.
        if self.is_async and self.has_mask_method():
            return self._call(self.base.call, "action_masks")
        return super().lane_masks(wanted)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        reset, step = super().replay_code(options)
        if self.abilities.autoreset is Autoreset.DISABLED:
            again = "    env.reset(options=dict(reset_mask=result[2] | result[3]))"
            step += ["if any(result[2] | result[3]):", again]
        return reset, step


def declared_mode(env: object, base: object) -> object:
    """Reads the autoreset mode that a vector env declares, or gives None."""
    # Through Gymnasium 1.3 the metadata is shared by the class, so the attribute comes first.
    mode, metadata = getattr(base, "autoreset_mode", None), getattr(env, "metadata", None)
    return (
        metadata.get("autoreset_mode") if mode is None and isinstance(metadata, Mapping) else mode
    )


def _read_mode(mode: object) -> Autoreset:
    try:
        return Autoreset(str(getattr(mode, "value", mode)).lower().replace("_", ""))
    except ValueError:
        fix = "Declare a gymnasium.vector.AutoresetMode."
        raise SpaceError("space", "autoreset_mode", "a known mode", show(mode), fix) from None


def _is_stateless(wrapper: Any) -> bool:
    from gymnasium import vector, wrappers

    plain = vector.VectorWrapper
    if all(getattr(type(wrapper), m, None) is getattr(plain, m) for m in ("reset", "step")):
        return True
    # The Vectorize... wrappers run any single-env wrapper, which they keep as `wrapper`.
    parts = (wrapper, wrappers.vector), (vars(wrapper).get("wrapper"), wrappers)
    return all(
        type(part).__name__ in _STATELESS and type(part) is getattr(home, type(part).__name__, None)
        for part, home in parts
        if part is not None
    )
