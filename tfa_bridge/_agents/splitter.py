"""Taking the action mask out of an observation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._episodes.info_keys import OBSERVATION_KEY
from .._spaces.errors import show, show_some
from .._spaces.masks import MASK_KEY


def mask_splitter(observation: Any) -> tuple[Any, Any]:
    """The `observation_and_action_constraint_splitter` for envs that have an "action_mask".

    It gives (the rest, the mask), for arrays, tensors and specs alike. A rest that is only
    {"observation": x} is given as x.
    """
    if not isinstance(observation, Mapping) or MASK_KEY not in observation:
        is_dict = isinstance(observation, Mapping)
        found = f"the keys {show_some(observation)}" if is_dict else show(observation)
        raise ValueError(
            f"mask_splitter: expected a dict with the key {MASK_KEY!r}, found {found}. Make the "
            f"env with info_keys=[{MASK_KEY!r}]."
        )
    rest = {key: value for key, value in observation.items() if key != MASK_KEY}
    return rest[OBSERVATION_KEY] if list(rest) == [OBSERVATION_KEY] else rest, observation[MASK_KEY]
