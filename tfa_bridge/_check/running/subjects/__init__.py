"""Each kind of env behind one interface, with the checks that belong to its API."""

from __future__ import annotations

from typing import Any

from ...._sources.layers import is_tf_agents_env, is_vector_env, require_gym_env
from ...._spaces.describe import SpaceOptions
from .base import Subject
from .native import NativeSubject
from .single import GymSubject
from .vector import VectorSubject


def open_subject(env: Any, options: SpaceOptions, limit: int) -> Subject:
    if is_tf_agents_env(env):
        return NativeSubject(env)
    require_gym_env(env)
    return VectorSubject(env, options) if is_vector_env(env) else GymSubject(env, options, limit)
