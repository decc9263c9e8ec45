"""Behavioural cloning, which learns to take the logged actions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .. import dense
from ..exploration import Noise
from ..steps import Arrays
from .base import Offline

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts


@dataclass(frozen=True, kw_only=True)
class BC(Offline):
    """Behavioural cloning's settings. It reads no reward, so `gamma` does nothing."""

    def build(self, parts: Parts) -> TFAgent:
        from tf_agents.agents.ddpg.actor_network import ActorNetwork
        from tf_agents.networks.q_network import QNetwork

        from ..._agents import with_preprocessing
        from .offline_agents import CloningAgent

        if parts.action.dtype.is_integer:
            network = parts.network("actor", partial(QNetwork, action_spec=parts.action))
        else:
            network = parts.actor(with_preprocessing(ActorNetwork))
        return CloningAgent(parts.specs, network, parts.optimizer(), parts.splitter, parts.counter)

    def twin(self, parts: Parts) -> dense.Twin:
        dtype = parts.action.dtype
        bounds = None if dtype.is_integer else dense.Range(parts.action)

        def head(
            weights: Arrays, features: np.ndarray, mask: np.ndarray | None, noise: Noise | None
        ) -> tuple[Arrays, Arrays]:
            outputs = dense.outputs(weights, features)
            if bounds:
                return [bounds.clipped(bounds.squashed(outputs))], []
            drawn = outputs + noise.gumbel(outputs.shape[1]) if noise else outputs
            return [dense.best(drawn, mask).astype(dtype.as_numpy_dtype, copy=False)], []

        return parts.defaults["actor"].variables, head
