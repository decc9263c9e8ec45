"""What is to be checked: an id, a class, a factory or an instance."""

import keyword
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .._episodes.lane import Lane
from .._episodes.options import EnvOptions
from .._sources.layers import innermost
from .._sources.registry import UnknownEnvError, find_recipe
from .._sources.targets import (
    LoadError,
    find_in,
    folders_of,
    import_home,
    require_arguments,
    root_of,
    split_target,
)
from .._sources.tracebacks import (
    short_path,
)
from .._spaces.errors import show
from .reproducers import ReplayTemplate, literal


@dataclass(frozen=True)
class Target:
    """An env to check: how to make it, and how a reproducer does."""

    name: str
    template: ReplayTemplate
    factory: Callable[[], Any] | None = None
    instance: Any = None
    options: EnvOptions = field(default_factory=EnvOptions)  # the time limit and reset options
    with_render_mode: Callable[..., Any] | None = None  # takes the keyword render_mode
    # What a reproducer is run with, in place of its imports.
    names: Mapping[str, Any] = field(default_factory=dict)


def resolve(target: Any, keywords: Mapping[str, Any]) -> Target:
    """Finds the env that a target names, importing what that needs. Raises LoadError."""
    if not isinstance(target, str):
        return _of_object(target, keywords)
    if (module := import_home(target)) is None:
        return _of_id(target, target, keywords, ())
    (where, name), found = split_target(target), find_in(module, target)
    is_file = where.endswith(".py")
    folders = [*folders_of(Path(where).resolve()), Path.cwd()] if is_file else root_of(module)
    path_lines = _path_lines(folders)
    # A file that is no part of a package is run by its path, since its name may be any other's.
    by_path = is_file and not _is_importable(module)
    if isinstance(found, str):
        run = ("import runpy", f"runpy.run_path({where!r})")
        lines = run if by_path else (f"import {module.__name__}",)
        return _of_id(target, found, keywords, (*path_lines, *lines))
    head = name.partition(".")[0]
    imports: tuple[str, ...] = (f"from {module.__name__} import {head}",)
    if by_path:
        imports = ("import runpy", f"{head} = runpy.run_path({where!r})[{head!r}]")
    resolved = _of_object(found, keywords)
    make = name if resolved.factory is None else _call(name, keywords)
    template = ReplayTemplate((*path_lines, *imports), make)
    return replace(resolved, name=target, template=template, names={head: getattr(module, head)})


def _is_importable(module: ModuleType) -> bool:
    is_in_package = "." in module.__name__ or hasattr(module, "__path__")
    names = module.__name__.split(".")
    return is_in_package and all(n.isidentifier() and not keyword.iskeyword(n) for n in names)


def _path_lines(folders: list[Path]) -> tuple[str, ...]:
    names = list(dict.fromkeys(short_path(str(folder)) for folder in folders))
    return (f"sys.path[:0] = {names}",) if names else ()


def _of_id(name: str, env_id: str, keywords: Mapping[str, Any], imports: tuple[str, ...]) -> Target:
    try:
        recipe = find_recipe(env_id, keywords)
    except UnknownEnvError as error:
        raise LoadError(str(error)) from None
    library = type(recipe.spec).__module__.partition(".")[0]
    setup = (
        f"spec = copy.copy({library}.spec({recipe.spec.id!r}))  # without make's own wrappers",
        f"spec.max_episode_steps = {recipe.inner_limit or None}",
        "spec.order_enforce, spec.disable_env_checker = False, True",
    )
    template = ReplayTemplate(
        (f"import {library}", *imports, *setup), _call("spec.make", recipe.keywords)
    )

    def with_render_mode(render_mode: str) -> Any:
        return replace(recipe, keywords={**recipe.keywords, "render_mode": render_mode})()

    return Target(name, template, recipe, None, EnvOptions(recipe.limit), with_render_mode)


def _of_object(value: Any, keywords: Mapping[str, Any]) -> Target:
    if isinstance(value, partial) and not value.args:
        return _of_object(value.func, {**value.keywords, **keywords})
    if isinstance(value, type) or (callable(value) and not hasattr(value, "reset")):
        name = getattr(value, "__name__", "<factory>")
        factory = partial(value, **keywords)
        require_arguments(value, keywords)
        called, imports = name if name.isidentifier() else "make_env", _import_lines(value)
        lines = imports or (f"# First import or define {called}.",)
        return Target(
            name if name.isidentifier() else "the factory's env",
            ReplayTemplate(lines, _call(called, keywords)),
            factory,
            with_render_mode=factory if isinstance(value, type) else None,
            names={} if imports else {called: value},
        )
    if not any(hasattr(value, name) for name in ("reset", "step", "observation_space")):
        raise LoadError(f"Expected an env id, class, factory or instance, found {show(value)}.")
    if keywords:
        raise LoadError(
            "Env arguments need an id, a class or a factory, and this env is already made."
        )
    options = EnvOptions()
    # Our own wrapper would hide faults behind its casts and copies.
    if hasattr(type(value), "_lane") and isinstance(lane := value._lane, Lane):
        limit = lane.limit if lane.options.max_episode_steps else 0
        value, options = lane.gym, EnvOptions(limit, reset_options=lane.reset_options)
    kind = type(innermost(value))
    make = f"{kind.__name__}()"
    lines = (*_import_lines(kind), f"# Replace {make} with the env as you make it.")
    template, names = ReplayTemplate(lines, make, is_instance=True), {kind.__name__: lambda: value}
    return Target(kind.__name__, template, instance=value, options=options, names=names)


def _import_lines(value: Any) -> tuple[str, ...]:
    home, name = getattr(value, "__module__", "__main__"), getattr(value, "__qualname__", "")
    module = sys.modules.get(home)
    if home == "__main__" or getattr(module, name, None) is not value:
        return ()
    return (*_path_lines(root_of(module)), f"from {home} import {name}")


def _call(function: str, keywords: Mapping[str, Any]) -> str:
    arguments = [f"{name}={literal(value)}" for name, value in keywords.items()]
    return f"{function}({', '.join(arguments)})"
