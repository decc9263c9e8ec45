"""What is to be checked: an id, a class, a factory or an instance."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._episodes.lane import Lane
from ..._episodes.options import EnvOptions
from ..._sources.layers import innermost
from ..._sources.registry import UnknownEnvError, find_recipe
from ..._spaces.errors import show, show_some
from .faults import describe_exception, locate, users_frame
from .reproducers import ReplayTemplate, literal


class LoadError(ValueError):
    """The target cannot be found, imported or called as asked."""


@dataclass(frozen=True)
class Target:
    name: str
    template: ReplayTemplate
    factory: Callable[[], Any] | None = None
    instance: Any = None
    options: EnvOptions = field(default_factory=EnvOptions)  # the time limit and reset options
    with_render_mode: Callable[[str], Any] | None = None


def resolve(target: Any, keywords: Mapping[str, Any]) -> Target:
    if not isinstance(target, str):
        return _of_object(target, keywords)
    where, _, name = target.rpartition(":")
    if target.endswith(".py"):
        raise LoadError(f"{target}: name the env in the file too, as in {target}:MyEnv.")
    if not where:
        return _of_id(target, target, keywords, ())
    module = _import(where)
    is_file = where.endswith(".py")
    if not all(part.isidentifier() for part in name.split(".")):
        run = ("import runpy", f"runpy.run_path({where!r})")
        return _of_id(target, name, keywords, run if is_file else (f"import {where}",))
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            classes = {n: v for n, v in vars(module).items() if isinstance(v, type)}
            names = [n for n, v in classes.items() if hasattr(v, "step")]
            others = f" It has the envs {show_some(names)}." if names else ""
            raise LoadError(f"{target}: {where} has no {name!r}.{others}")
        found = getattr(found, part)
    head = name.partition(".")[0]
    imports: tuple[str, ...] = (f"from {where} import {head}",)
    if is_file:
        imports = ("import runpy", f"{head} = runpy.run_path({where!r})[{head!r}]")
    resolved = _of_object(found, keywords)
    make = name if resolved.factory is None else _call(name, keywords)
    return replace(resolved, name=target, template=ReplayTemplate(imports, make))


def _import(where: str) -> ModuleType:
    try:
        if not where.endswith(".py"):
            return importlib.import_module(where)
        path = Path(where).resolve()
        if not path.is_file():
            raise LoadError(f"{where}: no such file. Give its path from the current folder.")
        root, names = path.parent, [path.stem]
        while (root / "__init__.py").exists():  # so that its relative imports work
            root, names = root.parent, [root.name, *names]
        sys.path[:0] = [str(path.parent), str(root)]
        if len(names) > 1:
            return importlib.import_module(".".join(names).removesuffix(".__init__"))
        name = path.stem if path.stem not in sys.modules else f"checked_{path.stem}"
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        frame = users_frame(error)
        place = locate(frame) if frame and "importlib" not in frame.filename else ""
        reason = describe_exception(error) + place
        raise LoadError(f"{where} cannot be imported: {reason}") from error


def _of_id(name: str, env_id: str, keywords: Mapping[str, Any], imports: tuple[str, ...]) -> Target:
    try:
        recipe = find_recipe(env_id, keywords)
    except UnknownEnvError as error:
        raise LoadError(str(error)) from None
    library = type(recipe.spec).__module__.partition(".")[0]
    unchecked = {"disable_env_checker": True} if library == "gymnasium" else {}
    make = _call(f"{library}.make", {**keywords, **unchecked}, repr(recipe.spec.id))
    template = ReplayTemplate((f"import {library}", *imports), make)

    def with_render_mode(mode: str) -> Any:
        return replace(recipe, keywords={**recipe.keywords, "render_mode": mode})()

    return Target(name, template, recipe, None, EnvOptions(recipe.limit), with_render_mode)


def _of_object(value: Any, keywords: Mapping[str, Any]) -> Target:
    if isinstance(value, partial) and not value.args:
        return _of_object(value.func, {**value.keywords, **keywords})
    if isinstance(value, type) or (callable(value) and not hasattr(value, "reset")):
        name = getattr(value, "__name__", "<factory>")
        factory = partial(value, **keywords)
        _require_arguments(name, value, keywords)
        template = ReplayTemplate(_import_line(value), _call(name, keywords))
        if not name.isidentifier():
            name = "the factory's env"
            template = ReplayTemplate((), _call("make_env", keywords) + "  # your factory")
        renderer = (lambda mode: factory(render_mode=mode)) if isinstance(value, type) else None
        return Target(name, template, factory, with_render_mode=renderer)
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
    template = ReplayTemplate(_import_line(kind), f"{kind.__name__}()  # as you make it")
    return Target(kind.__name__, template, instance=value, options=options)


def _require_arguments(name: str, factory: Any, keywords: Mapping[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(**keywords)
    except TypeError as error:
        cure = "Give its arguments as env_kwargs, or with --env-arg NAME=VALUE."
        raise LoadError(f"{name} cannot be called ({error}). {cure}") from None


def _import_line(value: Any) -> tuple[str, ...]:
    module, name = getattr(value, "__module__", "__main__"), getattr(value, "__qualname__", "")
    return (f"from {module} import {name}",) if module != "__main__" and name.isidentifier() else ()


def _call(function: str, keywords: Mapping[str, Any], *first: str) -> str:
    arguments = [*first, *(f"{name}={literal(value)}" for name, value in keywords.items())]
    return f"{function}({', '.join(arguments)})"
