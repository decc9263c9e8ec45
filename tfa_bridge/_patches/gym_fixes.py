"""The repairs of gym 0.23 for today's NumPy. They need no TensorFlow, so workers have them too."""

from __future__ import annotations

from collections.abc import Iterator
from functools import wraps
from typing import Any

import numpy as np

from .changes import Replacement
from .numpy_with import NumPyWith


def acrobot() -> Iterator[Replacement]:
    """Gives Acrobot the `np.float_` that NumPy 2 removed."""
    yield "envs.classic_control.acrobot", "np", NumPyWith(float_=np.float64)


def pendulum_frames() -> Iterator[Replacement]:
    """Hands pygame the pendulum's torque as a Python float."""
    from gym.envs.classic_control.pendulum import PendulumEnv

    stock = PendulumEnv.render

    @wraps(stock)
    def render(self: Any, *arguments: Any, **keywords: Any) -> Any:
        self.last_u = None if self.last_u is None else float(self.last_u)  # pygame takes no float32
        return stock(self, *arguments, **keywords)

    yield "envs.classic_control.pendulum", "PendulumEnv.render", render


def cliff_walking() -> Iterator[Replacement]:
    """Gives CliffWalking the `np.bool` that NumPy 1.24 removed."""
    yield "envs.toy_text.cliffwalking", "np", NumPyWith(bool=np.bool_)


def pixel_observation() -> Iterator[Replacement]:
    """Gives `PixelObservationWrapper` the `np.float` that NumPy 1.24 removed."""
    yield "wrappers.pixel_observation", "np", NumPyWith(float=np.floating)
