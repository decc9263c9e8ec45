"""Targets: the strings that name an env, as an id, "module:Name" or "path/to/file.py:Name"."""

import fnmatch
import importlib
import importlib.util
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .._spaces.errors import show_some
from .registry import GYMNASIUM_FIRST, registered_specs
from .tracebacks import ENV_ERRORS, describe_exception, is_library, locate, users_frame


class LoadError(ValueError):
    """The target cannot be found, imported or called as asked."""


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
    import_home(pattern)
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
            added = {*folders_of(file)} - {Path(folder).resolve() for folder in search_path}
            new = {name: module for name, module in sys.modules.copy().items() if name not in known}
            private = {
                name.partition(".")[0]
                for name, module in new.items()
                if added.intersection(root_of(module)) or _file_of(module) == str(file)
            }
            for name in new:
                if name.partition(".")[0] in private - known:
                    del sys.modules[name]
            sys.path[:] = search_path


def find_target(target: str) -> object:
    """Gives the id, class, factory or env that a target names, importing what that needs."""
    return find_in(import_home(target), target)


def import_home(target: str) -> ModuleType | None:
    """Imports the module or the file that a target names, if it names one."""
    if target.endswith(".py"):
        raise LoadError(f"{target}: name the env in the file too, as in {target}:MyEnv.")
    if not (where := split_target(target)[0]):
        return None
    try:
        return _import_file(where) if where.endswith(".py") else importlib.import_module(where)
    except LoadError:
        raise
    except ENV_ERRORS as error:
        frame = users_frame(error)
        place = locate(frame) if frame and "importlib" not in frame.filename else ""
        reason = describe_exception(error) + place
        raise LoadError(f"{where} cannot be imported: {reason}") from error


def find_in(home: ModuleType | None, target: str) -> object:
    """Gives what a target names in its module, or else its id."""
    where, name = split_target(target)
    if home is None or not all(part.isidentifier() for part in name.split(".")):
        return name
    try:
        return operator.attrgetter(name)(home)
    except AttributeError:
        envs = [n for n, v in vars(home).items() if isinstance(v, type) and hasattr(v, "step")]
        others = f" It has the envs {show_some(envs)}." if envs else ""
        raise LoadError(f"{target}: {where} has no {name!r}.{others}") from None


def require_arguments(factory: Callable[..., object], keywords: Mapping[str, object]) -> None:
    """Raises LoadError unless a class or a factory can be called with these keywords."""
    try:
        with suppress(ValueError):  # it has no signature
            inspect.signature(factory).bind(**keywords)
    except TypeError as error:
        name = getattr(factory, "__name__", "<factory>")
        fix = (
            "Give its arguments with --env-arg NAME=VALUE, or as env_kwargs (to train, gym_kwargs)."
        )
        raise LoadError(f"{name} cannot be called ({error}). {fix}") from None


def _import_file(where: str) -> ModuleType:
    path = Path(where).resolve()
    if not path.is_file():
        raise LoadError(f"{where}: no such file. Give its path from the current folder.")
    folder, root = folders_of(path)
    sys.path[:0] = [str(folder), str(root)]
    package_error = None
    if root != folder:  # as a part of its package, so that its relative imports work
        names = path.relative_to(root).with_suffix("").parts
        try:
            return importlib.import_module(".".join(names).removesuffix(".__init__"))
        except ENV_ERRORS as error:  # the package may need what the file alone does not
            package_error = error
    name = path.stem if path.stem not in sys.modules else f"checked_{path.stem}"
    spec: Any = importlib.util.spec_from_file_location(name.replace(".", "_"), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        raise (package_error or error) from None
    return module


def folders_of(file: Path) -> tuple[Path, Path]:
    """Gives a file's own folder, and the nearest that is no package."""
    return file.parent, next(up for up in file.parents if not (up / "__init__.py").exists())


def _file_of(module: ModuleType | None) -> str | None:
    """Reads `__file__` without waking a module that loads itself lazily."""
    file: str | None = inspect.getattr_static(module, "__file__", None)
    return file


def root_of(module: ModuleType | None) -> list[Path]:
    """The folder that the module was found in, unless it is installed."""
    if module is None or not (file := _file_of(module)) or is_library(file):
        return []
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    return list(Path(file).resolve().parents)[depth : depth + 1]
