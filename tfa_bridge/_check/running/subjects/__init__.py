"""Each kind of env behind one interface, with the checks that belong to its API."""

from __future__ import annotations

from typing import Any

from ...._episodes.options import EnvOptions
from ...._sources.apis import open_source
from ...._sources.apis.petting_zoo import PettingZooSource
from ...._sources.apis.single import SingleSource
from ...._sources.layers import is_tf_agents_env
from ...._spaces.describe import SpaceOptions
from .base import Subject
from .game import GameSubject
from .native import NativeSubject
from .single import GymSubject
from .vector import VectorSubject


def open_subject(env: Any, spaces: SpaceOptions, options: EnvOptions) -> Subject:
    if is_tf_agents_env(env):
        return NativeSubject(env)
    if isinstance(source := open_source(env), SingleSource):
        return GymSubject(source, spaces, options)
    if isinstance(source, PettingZooSource):
        return GameSubject(source, spaces, options)
    return VectorSubject(source, spaces, options)
