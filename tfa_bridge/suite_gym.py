"""Stands in for `tf_agents.environments.suite_gym`.

`load` looks in legacy Gym first, so old scripts keep their envs, and gin bindings written for the
stock `suite_gym.load` and `suite_gym.wrap_env` apply here too.
"""

from __future__ import annotations

import functools as _functools
import inspect as _inspect
import typing as _typing

import gin as _gin

from . import _envs, _front  # noqa: F401  # _envs loads TF-Agents, whose gin names must exist
from ._sources.registry import GYM_FIRST as _GYM_FIRST

__all__ = ["load", "wrap_env"]

_Function = _typing.TypeVar("_Function", bound=_typing.Callable[..., _typing.Any])


def _with_stock_bindings(like: _Function, call: _typing.Callable[..., _typing.Any]) -> _Function:
    signature = _inspect.signature(like)
    # Stock's `load` passes its own arguments to `wrap_env`, given or not. Ours need not be.
    stock = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in stock if p.default is not p.empty}

    @_functools.wraps(like, ("__name__", "__qualname__", "__doc__"), ())
    def configured(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        given = signature.bind_partial(*args, **kwargs).arguments
        given = {name: value for name, value in given.items() if value is not _gin.REQUIRED}
        bound = _gin.get_bindings(f"tf_agents.environments.suite_gym.{like.__name__}")
        return call(**signature.bind(**{**defaults, **bound, **given}).arguments)

    del configured.__wrapped__  # or gin would take this function for the one it imitates
    configured.__signature__ = signature  # type: ignore[attr-defined]
    return _typing.cast(_Function, configured)


wrap_env = _with_stock_bindings(_front.wrap_env, _front.wrap_env)
load = _with_stock_bindings(_front.load, _functools.partial(_front.load_with, wrap_env, _GYM_FIRST))
load.__doc__ = "As `tfa_bridge.load`, but looks in legacy Gym first and then in Gymnasium."
