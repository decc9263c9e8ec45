"""Each kind of env behind one interface, the `Subject`, with the checks that belong to its API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._episodes.options import EnvOptions
from ..._sources.apis import open_source
from ..._sources.layers import is_tf_agents_env
from ..._spaces.describe import SpaceOptions
from .base import Subject
from .game import GameSubject
from .native import NativeSubject
from .single import SingleSubject
from .vector import VectorSubject

_BY_KIND: dict[str, Callable[..., Subject]] = {
    "single": SingleSubject,
    "game": GameSubject,
    "vector": VectorSubject,
}


def open_subject(env: Any, spaces: SpaceOptions, options: EnvOptions) -> Subject:
    """Reads an env's spaces, and gives the subject for its API."""
    if is_tf_agents_env(env):
        return NativeSubject(env)
    source = open_source(env)
    return _BY_KIND[source.abilities.kind](source, spaces, options)
