"""Reading a run's folder without changing it, even while the run goes on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from .._agents import AdaptOptions
from .._options import options_of
from .algorithms import A_FUNCTION, ALGORITHMS, INTERVALS, OF_THE_BUDGET, Algorithm, Offline
from .calls import batched
from .folder import Record, RunFolder, reading
from .hooks import Progress, Weights, read_score
from .identity import are_same_outlines, outlines
from .options import TrainOptions, read_settings
from .recipes import Recipe
from .run import Run
from .spaces import Spaces

_TRIES = 100
_OF_THE_WEIGHTS = ("layers", "memory", "board_window", "atoms", "min_return", "max_return")
_NOT_INHERITED = {*INTERVALS, *OF_THE_BUDGET, "log_info", "eval_max_steps"}
_LATEST = "Load the latest weights, or serve the best policy from the folder's policy/."


class SavedRun:
    """What a folder held at one moment.

    Attributes:
        policy_steps: The step at which the weights were written.
        spaces: None in format 1, and where the keys of a Dict are no data.
        recipes: That of the env for evaluations comes first.
    """

    def __init__(self, path: Path, best: bool, place: str = "folder") -> None:
        """Raises a ValueError that names the file, or else `place`."""
        self.folder, self._place = RunFolder(path), place
        for _ in range(_TRIES):
            before = self._stamp()
            try:
                self._read(best)
            except (ValueError, OSError):
                if self._stamp() == before:
                    raise
            else:
                if self._stamp() == before:
                    break
        else:
            raise RuntimeError(f"{place}: {path} is written to faster than it can be read.")
        record = self.record
        with reading(self.folder.record):
            self.spaces = None if record.spaces is None else Spaces.read(dict(record.spaces))
            self.recipes = [*map(Recipe.of, record.envs)] or [_first_recipe(record)]
            for recipe in self.recipes:
                recipe.values()

    def _stamp(self) -> list[object]:
        """Changes whenever a running call replaces its checkpoint or its best weights."""
        stamp: list[object] = []
        for folder in self.folder.checkpoints, self.folder.best_weights:
            with suppress(OSError):
                stamp += [sorted(os.listdir(folder)), folder.stat().st_mtime_ns]
        return stamp

    def _read(self, best: bool) -> None:
        folder = self.folder
        if not folder.record.exists() or (record := folder.read_record()) is None:
            is_part = folder.path.name in (folder.best_weights.name, folder.policy.name)
            raise ValueError(
                f"{self._place}: expected a run's folder, and there is no {folder.record}. Pass "
                f"the folder that train was given{', and ask for the best' * is_part}."
            )
        if (checkpoint := folder.latest_checkpoint()) is None:
            raise ValueError(
                f"{self._place}: {folder.checkpoints} holds no checkpoint. If the run has only "
                "just begun, wait for one; else restore it."
            )
        self.record, self._progress = record, Progress.load(checkpoint)
        self.policy_steps = self._progress.steps
        self._exported: Weights | None = None
        if best and folder.best_weights.exists():
            self.policy_steps = read_score(folder.best_weights, record.reach).steps
            checkpoint = folder.best_weights
        elif best:
            self._read_first_best()
        self._weights = Weights.read(checkpoint)

    def _read_first_best(self) -> None:
        """Format 1 has the best weights only in their export, whose graph holds the statistics."""
        folder = self.folder
        if not folder.policy.exists():
            raise ValueError(
                f"best: there is no {folder.best_weights}. A run has a best policy once it has "
                "been evaluated, which it is unless eval_every is 0. Leave best out."
            )
        if (steps := read_score(folder.path, self.record.reach).steps) == self.policy_steps:
            return
        if self.record.identity["normalize"]:
            raise ValueError(
                f"best: there is no {folder.best_weights}, as in a folder of format 1, so the "
                f"statistics of the best policy are known only to its export. {_LATEST}"
            )
        self.policy_steps = steps
        self._exported = Weights.read(folder.policy / "variables", "variables")

    def settings(self) -> Algorithm:
        """Gives those of the latest call."""
        stored = self.record.settings
        is_function = stored["learning_rate"] == A_FUNCTION
        numbers = {"learning_rate": 1.0} if is_function else {}
        settings = ALGORITHMS[self.record.identity["agent"]].of(stored, **numbers)
        if is_function:  # it is only shown, since nothing trains on these
            object.__setattr__(settings, "learning_rate", A_FUNCTION)
        return settings

    def require_spaces(self, spaces: Spaces, place: str) -> None:
        """Raises a ValueError that says how an env's spaces differ from the run's."""
        if self.spaces:
            difference = self.spaces.difference(spaces)
        else:
            stored, found = self.record.identity["spaces"], outlines(spaces.leaves())
            is_same = are_same_outlines(stored, found)
            difference = None if is_same else f"expected {stored}, found {found}"
        if difference:
            raise ValueError(
                f"{place}: the run in {self.folder.path} was trained on other spaces: "
                f"{difference}. Give the env the same spaces, and the same options."
            )

    def restore(self, run: Run, *, is_start: bool = False) -> None:
        """Gives a run the weights and statistics, and unless it is a new one all else too."""
        self._weights.restore(run, with_optimizers=not is_start)
        if self._exported:
            _assign_exported(run, self._exported, self._weights)
        if is_start:
            run.agent.train_step_counter.assign(0)
        else:
            self._progress.restore(run)

    def passed_on(self, call: TrainOptions, adapting: AdaptOptions) -> TrainOptions:
        """Fills in a new run's settings from this one's, and refuses what fits no weights."""
        stored, agent = self.record.settings, self.record.identity["agent"]
        if issubclass(ALGORITHMS[agent], Offline) != (call.data is not None):
            how = "from logged episodes" if call.data is None else "by acting"
            raise ValueError(
                f"start_from: the weights in {self.folder.path} are for {agent}, which learns only "
                f"{how}. {'Pass data=' if call.data is None else 'Leave data out'}, or start anew."
            )
        self._require_same({"agent": agent}, {"agent": call.agent})
        self._require_same(vars(self.record.adapting()), vars(adapting))
        given, settings = read_settings(call.settings or {}, agent), vars(self.settings())
        self._require_same({x: settings[x] for x in _OF_THE_WEIGHTS if x in given}, given)
        names = options_of(ALGORITHMS[agent]).keys() - _NOT_INHERITED
        kept = {name: stored[name] for name in names if stored[name] != A_FUNCTION}
        return replace(call, settings=kept | given)

    def _require_same(self, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        for name, value in stored.items():
            if given[name] != value:
                raise ValueError(
                    f"start_from: the weights in {self.folder.path} are for {name} = {value!r}, "
                    f"and this call has {given[name]!r}. Leave {name} out."
                )


def origin_of(
    call: TrainOptions, folder: RunFolder | None, record: Record | None
) -> SavedRun | None:
    """Reads `start_from`, unless the call's own folder has a checkpoint to resume."""
    path, earlier = call.start_from, record.start_from if record else ()
    if path and record and not {*names_of(path)} & {*earlier}:
        began = f"from {earlier[-1]}" if earlier else "untrained"
        raise ValueError(
            f"start_from: the call's folder holds a run that started {began}, and not from {path}. "
            "Leave start_from out to resume it, or pass a new folder."
        )
    if folder and record and folder.latest_checkpoint():
        return None
    if path is None:
        if earlier:
            raise ValueError(f"start_from: this run is yet to start from {earlier[-1]}. Pass that.")
        return None
    is_best = path.name == RunFolder(path).best_weights.name and not RunFolder(path).record.exists()
    source = path.parent if is_best else path
    if folder and folder.path.resolve().is_relative_to(source.resolve()):
        raise ValueError(
            f"folder: expected a place outside {source}, which start_from leaves alone, found "
            f"{folder.path}. Pass a new folder beside it."
        )
    return SavedRun(source, is_best, "start_from")


def names_of(path: Path) -> tuple[str, str]:
    """Gives a path as it was written and in full, so that a project may move and still resume."""
    return str(path), str(path.resolve())


def _first_recipe(record: Record) -> Recipe:
    """Format 1 has the env's name and a sketch of its arguments, and no other option."""
    lost = ("gym_kwargs",) * bool(record.identity["env arguments"])
    return Recipe(name=record.identity["env"], options={}, lost=lost, shows={})


def _assign_exported(run: Run, export: Weights, latest: Weights) -> None:
    """An export lists its variables in no order, so their names pair them with a checkpoint's."""
    policy, arrays = run.policy, export.arrays()
    specs = tf.nest.pack_sequence_as(policy.time_step_spec, batched(policy.time_step_spec, 1))
    act = tf.function(lambda time_step: policy.action(time_step).action, autograph=False)
    used, live = {*map(id, act.get_concrete_function(specs).variables)}, latest.objects_in(run)
    ours = {_rank(x.full_name): live[i] for i, x in latest.entries() if id(live.get(i)) in used}
    theirs = {_rank(x.full_name): arrays[x.checkpoint_key] for _, x in export.entries()}
    theirs.pop(_rank("format_version"), None)
    first, second = (
        [(x[0], tuple(each[x].shape)) for x in sorted(each)] for each in (ours, theirs)
    )
    if first != second or len(ours) != len(used):
        raise ValueError(
            f"best: there is no {run.folder}/best_weights, as in a folder of format 1, and the "
            f"names in its export do not say which variable is which. {_LATEST}"
        )
    for rank, other in zip(sorted(ours), sorted(theirs), strict=True):
        ours[rank].assign(theirs[other])


def _rank(name: str) -> tuple[str, tuple[int, ...]]:
    """Keras numbers layers as it makes them, from a start that differs between processes."""
    parts = [re.split(r"_(\d+)$", part) for part in name.split("/")]
    return "/".join(x[0] for x in parts), tuple(int(x[1]) if x[1:] else 0 for x in parts)
