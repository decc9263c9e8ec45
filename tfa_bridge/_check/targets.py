"""What is to be checked: an id, a class, a factory or an instance."""

from __future__ import annotations

import fnmatch
import importlib
import importlib.util
import inspect
import keyword
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .._episodes.lane import Lane
from .._episodes.options import EnvOptions
from .._sources.layers import innermost
from .._sources.registry import GYMNASIUM_FIRST, UnknownEnvError, find_recipe, registered_specs
from .._spaces.errors import show, show_some
from .faults import ENV_ERRORS, describe_exception, is_library, locate, short_path, users_frame
from .reproducers import ReplayTemplate, literal


class LoadError(ValueError):
    """The target cannot be found, imported or called as asked."""


@dataclass(frozen=True)
class Target:
    """An env to check: how to make it, and how a reproducer does."""

    name: str
    template: ReplayTemplate
    factory: Callable[[], Any] | None = None
    instance: Any = None
    options: EnvOptions = field(default_factory=EnvOptions)  # the time limit and reset options
    with_render_mode: Callable[..., Any] | None = None  # takes the keyword render_mode
    # What a reproducer is run with, in place of its imports, where it cannot import the target.
    names: Mapping[str, Any] = field(default_factory=dict)
    loaded: Mapping[str, Any] = field(default_factory=dict)  # what running its file has given


def split_target(target: str) -> tuple[str, str]:
    """A target's module or file, which may be empty, and its name or id."""
    where, _, name = target.rpartition(":")
    return os.path.expanduser(where), name


def is_pattern(target: str) -> bool:
    """Whether a target is a pattern of ids."""
    return any(sign in split_target(target)[1] for sign in "*?[")


def matching_ids(pattern: str) -> list[str]:
    """Targets for the registered ids that match. Those that the named module adds come first."""
    where, name = split_target(pattern)
    others = set(registered_specs(GYMNASIUM_FIRST[0]))
    if where:
        _import(where)
    matches = [fnmatch.filter(registered_specs(library), name) for library in GYMNASIUM_FIRST]
    if where:
        # Gym is imported only now if the module does not use it, and its own ids are not new.
        stock = registered_specs(GYMNASIUM_FIRST[1])
        others.update(i for i, spec in stock.items() if str(spec.entry_point).startswith("gym."))
        matches.insert(0, [i for ids in matches for i in ids if i not in others])
    if not (ids := next(filter(None, matches), None)):
        fix = "" if where else " Name the module that registers them, as in its_module:Name-*."
        raise LoadError(f"{pattern}: no registered id matches.{fix}")
    return [pattern.removesuffix(name) + env_id for env_id in sorted(set(ids))]


@contextmanager
def private_imports(target: object) -> Iterator[None]:
    """Forgets, after the block, the modules and the search path that a file target brought in."""
    search_path, known = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        if isinstance(target, str) and (where := split_target(target)[0]).endswith(".py"):
            file = Path(where).resolve()
            added = {*_folders_of(file)} - {Path(folder).resolve() for folder in search_path}
            new = {name: module for name, module in sys.modules.copy().items() if name not in known}
            private = {
                name.partition(".")[0]
                for name, module in new.items()
                if added.intersection(_root_of(module)) or _file_of(module) == str(file)
            }
            for name in new:
                if name.partition(".")[0] in private - known:
                    del sys.modules[name]
            sys.path[:] = search_path


def resolve(target: Any, keywords: Mapping[str, Any]) -> Target:
    """Finds the env that a target names, importing what that needs. Raises LoadError."""
    if not isinstance(target, str):
        return _of_object(target, keywords)
    where, name = split_target(target)
    if target.endswith(".py"):
        raise LoadError(f"{target}: name the env in the file too, as in {target}:MyEnv.")
    if not where:
        return _of_id(target, target, keywords, ())
    module, path_lines = _import(where)
    # A file that is no part of a package is run by its path, since its name may be any other's.
    by_path = where.endswith(".py") and not _is_importable(module)
    if not all(part.isidentifier() for part in name.split(".")):
        run = ("import runpy", f"runpy.run_path({where!r})")
        lines = run if by_path else (f"import {module.__name__}",)
        return _of_id(target, name, keywords, (*path_lines, *lines))
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            classes = {n: v for n, v in vars(module).items() if isinstance(v, type)}
            names = [n for n, v in classes.items() if hasattr(v, "step")]
            others = f" It has the envs {show_some(names)}." if names else ""
            raise LoadError(f"{target}: {where} has no {name!r}.{others}")
        found = getattr(found, part)
    head = name.partition(".")[0]
    imports: tuple[str, ...] = (f"from {module.__name__} import {head}",)
    if by_path:
        imports = ("import runpy", f"{head} = runpy.run_path({where!r})[{head!r}]")
    resolved = _of_object(found, keywords)
    make = name if resolved.factory is None else _call(name, keywords)
    template = ReplayTemplate((*path_lines, *imports), make)
    loaded = {head: getattr(module, head)}
    return replace(resolved, name=target, template=template, names={}, loaded=loaded)


def _is_importable(module: ModuleType) -> bool:
    is_in_package = "." in module.__name__ or hasattr(module, "__path__")
    names = module.__name__.split(".")
    return is_in_package and all(n.isidentifier() and not keyword.iskeyword(n) for n in names)


def _import(where: str) -> tuple[ModuleType, tuple[str, ...]]:
    """The module, and the lines that give a reproducer the same search path."""
    try:
        if where.endswith(".py"):
            return _import_file(where)
        module = importlib.import_module(where)
        return module, _path_lines(_root_of(module))
    except LoadError:
        raise
    except ENV_ERRORS as error:
        frame = users_frame(error)
        place = locate(frame) if frame and "importlib" not in frame.filename else ""
        reason = describe_exception(error) + place
        raise LoadError(f"{where} cannot be imported: {reason}") from error


def _import_file(where: str) -> tuple[ModuleType, tuple[str, ...]]:
    path = Path(where).resolve()
    if not path.is_file():
        raise LoadError(f"{where}: no such file. Give its path from the current folder.")
    folder, root = _folders_of(path)
    sys.path[:0] = [str(folder), str(root)]
    lines = _path_lines([folder, root, Path.cwd()])
    package_error = None
    if root != folder:  # as a part of its package, so that its relative imports work
        names = path.relative_to(root).with_suffix("").parts
        try:
            return importlib.import_module(".".join(names).removesuffix(".__init__")), lines
        except ENV_ERRORS as error:  # the package may need what the file alone does not
            package_error = error
    name = path.stem if path.stem not in sys.modules else f"checked_{path.stem}"
    spec: Any = importlib.util.spec_from_file_location(name.replace(".", "_"), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        raise (package_error or error) from None
    return module, lines


def _folders_of(file: Path) -> tuple[Path, Path]:
    """A file's own folder, and the nearest that is no package."""
    return file.parent, next(up for up in file.parents if not (up / "__init__.py").exists())


def _file_of(module: ModuleType | None) -> str | None:
    """Reads `__file__` without waking a module that loads itself lazily."""
    file: str | None = inspect.getattr_static(module, "__file__", None)
    return file


def _root_of(module: ModuleType | None) -> list[Path]:
    """The folder that the module was found in, unless it is installed."""
    if module is None or not (file := _file_of(module)) or is_library(file):
        return []
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    return list(Path(file).resolve().parents)[depth : depth + 1]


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
        _require_arguments(name, value, keywords)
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


def _require_arguments(name: str, factory: Any, keywords: Mapping[str, Any]) -> None:
    try:
        with suppress(ValueError):  # it has no signature
            inspect.signature(factory).bind(**keywords)
    except TypeError as error:
        fix = "Give its arguments as env_kwargs, or with --env-arg NAME=VALUE."
        raise LoadError(f"{name} cannot be called ({error}). {fix}") from None


def _import_lines(value: Any) -> tuple[str, ...]:
    home, name = getattr(value, "__module__", "__main__"), getattr(value, "__qualname__", "")
    module = sys.modules.get(home)
    if home == "__main__" or getattr(module, name, None) is not value:
        return ()
    return (*_path_lines(_root_of(module)), f"from {home} import {name}")


def _call(function: str, keywords: Mapping[str, Any]) -> str:
    arguments = [f"{name}={literal(value)}" for name, value in keywords.items()]
    return f"{function}({', '.join(arguments)})"
