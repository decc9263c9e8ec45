"""Our suites under stock's gin bindings, and stock's suites turned into calls of ours."""

from __future__ import annotations

import copy
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar, cast

import gin

from .changes import replaced

_Function = TypeVar("_Function", bound=Callable[..., Any])
_STOCK = "tf_agents.environments"
# Stock's suite_pybullet is a second name for its suite_gym.load.
_REPLACED = {
    "suite_gym": ("load", "wrap_env"),
    "suite_atari": ("load",),
    "suite_mujoco": ("load",),
    "suite_gymnasium": ("load", "wrap_env"),
}


def stock_suite(name: str) -> ModuleType | None:
    """Imports one of TF-Agents' suites, or returns None if it or a package it needs is missing."""
    try:
        with gin.unlock_config():
            module = importlib.import_module(f"{_STOCK}.{name}")
    except ImportError:
        return None
    return module if module.__name__.startswith(_STOCK) else None


def stand_in(home: str, like: _Function, call: Callable[..., Any] | None = None) -> _Function:
    """Returns a function for the suite module `home` that takes the gin bindings of stock's suite.

    It has the name and signature of `like`, and calls `call`, or else `like`.
    """
    suite, name = home.rpartition(".")[2], like.__name__
    signature = inspect.signature(like)
    # Stock's `load` passes its own arguments to `wrap_env`, given or not. Ours need not be.
    stock = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in stock if p.default is not p.empty}
    selector = f"{suite}.{name}" if suite == "suite_pybullet" else f"{_STOCK}.{suite}.{name}"
    has_stock = stock_suite(suite) is not None

    @wraps(like, ("__name__", "__qualname__", "__doc__"), ())
    def configured(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind_partial(*args, **kwargs).arguments
        given = {name: value for name, value in given.items() if value is not gin.REQUIRED}
        bound = gin.get_bindings(selector, resolve_references=False) if has_stock else {}
        # Copying is what makes gin call a reference, so only those that are used are copied.
        bound = copy.deepcopy({name: value for name, value in bound.items() if name not in given})
        return (call or like)(**signature.bind(**{**defaults, **bound, **given}).arguments)

    del configured.__wrapped__  # or gin would take this function for the one it imitates
    configured.__signature__ = signature  # type: ignore[attr-defined]
    configured.__module__ = home
    if not has_stock and suite == "suite_gymnasium":  # nobody else will ever claim its gin names
        with gin.unlock_config():
            return cast(_Function, gin.configurable(module=f"{_STOCK}.{suite}")(configured))
    return cast(_Function, configured)


def replace_suites() -> Iterator[AbstractContextManager[object]]:
    """Makes the functions of TF-Agents' suites call the bridge's."""
    for suite, names in _REPLACED.items():
        if (module := stock_suite(suite)) is not None:
            yield from (_redirected(getattr(module, name), suite, name) for name in names)
        elif suite == "suite_gymnasium":
            yield _added(suite)
    if (mujoco := stock_suite("suite_mujoco")) is not None:
        yield replaced(mujoco, "is_available", _ours_later("suite_mujoco", "is_available"))


def _ours(suite: str) -> ModuleType:
    return importlib.import_module(f"tfa_bridge.{suite}")


def _ours_later(suite: str, name: str) -> Callable[..., Any]:
    """Looks our function up at each call, since importing its suite may have set off the patch."""
    return lambda *args, **kwargs: getattr(_ours(suite), name)(*args, **kwargs)


def _redirected(configurable: Any, suite: str, name: str) -> AbstractContextManager[None]:
    """Changes the function that gin's wrapper calls, and not the name that leads to the wrapper.

    Imports, default arguments and gin references then follow, whenever they were made.
    """
    cells = dict(zip(configurable.__code__.co_freevars, configurable.__closure__, strict=True))
    return replaced(cells["fn"], "cell_contents", _ours_later(suite, name))


def _added(suite: str) -> ExitStack:
    name, undo = f"{_STOCK}.{suite}", ExitStack()
    undo.enter_context(replaced(sys.modules[_STOCK], suite, _ours(suite)))
    sys.modules[name] = _ours(suite)
    undo.callback(sys.modules.pop, name, None)
    return undo
