"""An adapted env's observations before they are normalised, for a replay table to store."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._spaces import nest
from .._spaces.leaf import Leaf
from .adapted import AdaptedEnvironment
from .memory import LIMIT, Moments
from .stream import Stream


class RawObservations:
    """Reads observations that are adapted but not normalised, and normalises them later.

    Each list has an array for each leaf of the adapted observation, in `tf.nest`'s order.

    Attributes:
        leaves: What `read` gives. Float64 stays float64, so that it keeps its small changes.
    """

    def __init__(self, env: AdaptedEnvironment) -> None:
        self._env, self._plan = env, env._plan.observations
        self._stream = Stream(self._plan, {}, learns=False)
        self._limits = self._spread(lambda moments: LIMIT, np.inf)
        self.leaves: list[Leaf] = nest.leaves(self._plan.outer)
        self._dtypes = [leaf.dtype for leaf in self.leaves]
        for i, limit in self._limits.items():
            self.leaves[i] = Leaf.unbounded(self.leaves[i].path, limit.shape, limit.dtype)

    def read(self) -> list[np.ndarray]:
        """Gives the present observation. Call it once after each reset or step."""
        shown = nest.leaves(self._env.current_time_step().observation)
        if self._limits:
            inner = self._env.wrapped_env().current_time_step()
            raw = nest.leaves(self._stream.convert(inner.step_type, inner.observation))
            shown = [raw[i] if i in self._limits else array for i, array in enumerate(shown)]
        return shown

    def normalize(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Gives what the agent would see now of these observations, under any outer axes."""
        result, (means, factors) = list(arrays), self._statistics()
        for i, limit in self._limits.items():
            values = (arrays[i] - means[i]) * factors[i]
            result[i] = np.minimum(np.maximum(values, -limit), limit).astype(self._dtypes[i])
        return result

    def denormalize(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Undoes `normalize`, but for its clipping."""
        result, (means, factors) = list(arrays), self._statistics()
        for i in self._limits:
            result[i] = arrays[i] / factors[i] + means[i]
        return result

    def _statistics(self) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
        return self._spread(lambda x: x.mean, 0), self._spread(lambda x: x.factor, 1)

    def _spread(
        self, pick: Callable[[Moments], np.ndarray | int], otherwise: float
    ) -> dict[int, np.ndarray]:
        """Lays a figure of the statistics out as the observation is, for the leaves that change."""
        plan, moments = self._plan, self._env._stream.moments
        encoded = [
            np.full(leaf.shape, pick(moments[i]), moments[i].dtype)
            if i in moments
            else np.full(leaf.shape, otherwise, np.float32)
            for i, leaf in enumerate(plan.encoded)
        ]
        arrays = plan.arrange(encoded, {})
        arrays = [s.show(s.start(a)) for s, a in zip(plan.stacks, arrays, strict=False)] or arrays
        changed = {0} if plan.flattens and moments else moments.keys()
        return {plan.places[i]: arrays[i] for i in changed}
