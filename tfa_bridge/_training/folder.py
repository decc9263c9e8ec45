"""A run's folder: where each thing lies, and its JSON files. No TensorFlow."""

import ast
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import filelock

from .._agents import AdaptOptions
from .._files import recover, write_file
from .._options import Options, option, options_of
from .algorithms import A_FUNCTION, ALGORITHMS
from .options import TrainOptions

FORMAT_VERSION = 2
PROGRESS, REPLAY, POOL = "progress.json", "replay.zip", "pool.zip"
WEIGHTS = "weights.index", "weights.data-00000-of-00001"
CHECKPOINT = PROGRESS, REPLAY, POOL, *WEIGHTS
NEW_FOLDER = "give this run a folder of its own"
RESTORE = "Restore it from a copy, or train in a new folder."
_RECORD = "run.json"
_Stored = TypeVar("_Stored", bound="Stored")


@dataclass(frozen=True)
class Stored(Options):
    """The checked contents of a JSON object."""

    @classmethod
    def of(cls: type[_Stored], keywords: Mapping[str, Any], /, **more: Any) -> _Stored:
        """Raises KeyError for an entry that is required."""
        given = {**keywords, **more}
        required = {
            name: given[name] for name, x in options_of(cls).items() if x.default is MISSING
        }
        return super().of(required | given, **more)


@dataclass(frozen=True, kw_only=True)
class Record(Stored):
    """The contents of run.json."""

    format_version: int = FORMAT_VERSION
    identity: Mapping[str, Any] = option(MISSING, "What a resumed run must have too.")
    settings: Mapping[str, Any] = option(MISSING, "Those of the latest call.")
    lanes: int = option(MISSING, "Those of the latest call.", least=1)
    steps: int = option(MISSING, "The total of the latest call.", least=1)
    start: int = option(0, "The step from which the run has aimed at that total.", least=0)
    chosen: tuple[str, ...] = option((), "The settings that the user has chosen.")
    reach: int | None = option(None, "No call can have gone further. Format 1 does not say.")
    calls: tuple[str, ...] = option((), "A mark of each call, which its event file's name has.")
    own: tuple[str, ...] | None = option(None, "The arguments that brought a network or an agent.")
    versions: Mapping[str, str | None] = option(MISSING, "The libraries' versions.")
    start_from: tuple[str, ...] = option((), "The names of the run whose weights it began with.")
    mask: bool = option(True, "Whether an action mask is obeyed.")
    envs: tuple[Mapping[str, Any], ...] = option((), "How each was made; see `Recipe`.")
    spaces: Mapping[str, Any] | None = option(None, "The env's; see `Spaces`.")

    def adapting(self) -> AdaptOptions:
        """Gives the options by which the run's weights see the env."""
        given = {name: self.identity[name] for name in ("bins", "flatten", "stack", "normalize")}
        if isinstance(given["bins"], str):  # a list stands there as its text
            given["bins"] = ast.literal_eval(given["bins"])
        if (encoding := self.identity["encoding"]) not in (1, 2):
            raise ValueError("its encoding is neither 1 nor 2")
        return AdaptOptions(**given, mask=self.mask, encoding=encoding)


class RunFolder:
    """The files of one run. Each appears whole or not at all, however the program ends."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()
        self.record, self.checkpoints, self.logs = (
            path / _RECORD,
            path / "checkpoints",
            path / "logs",
        )
        self.policy, self.best_weights = path / "policy", path / "best_weights"

    def read_record(self) -> Record | None:
        """Gives what an earlier call recorded, or None if the folder is new or empty."""
        if not self.record.exists():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise ValueError(
                    f"folder: {self.path} holds other things than a run, or has lost its "
                    f"{_RECORD}. Restore that, or {NEW_FOLDER}."
                )
            return None
        with reading(self.record):
            stored = read_json(self.record)
            version = stored["format_version"]
        if version not in (1, FORMAT_VERSION):
            raise ValueError(
                f"folder: {self.record} has the format version {version!r}, and this release reads "
                f"1 to {FORMAT_VERSION}. Upgrade tfa_bridge."
            )
        with reading(self.record):
            record = Record.of(stored, format_version=version)
            record = _upgraded(record) if version == 1 else record
            agent, seed = record.identity["agent"], record.identity["seed"]
            TrainOptions(agent=agent, seed=-1 if seed is None else seed, steps=record.steps)
            algorithm = ALGORITHMS[agent]
            settings = {name: record.settings[name] for name in options_of(algorithm)}
            algorithm.of(
                {k: v for k, v in settings.items() if (k, v) != ("learning_rate", A_FUNCTION)}
            )
            record.adapting()
            if not isinstance(record.identity["env"], str) or not record.identity["spaces"]:
                raise ValueError("it names no env, or no spaces")
        return record

    def require_own(self, record: Record, own: tuple[str, ...]) -> None:
        """Raises ValueError unless the call brings its own network or agent just as the run did."""
        if record.own not in (None, own):
            had, has = (" and ".join(x or ["the default networks"]) for x in (record.own, own))
            fix = "A folder holds no code, so pass that again" if record.own else "Leave that out"
            raise ValueError(
                f"folder: the run in {self.path} was trained with {had}, and this call has {has}. "
                f"{fix}."
            )

    def write_record(self, record: Record) -> None:
        """Replaces the record."""
        write_json(self.record, vars(record), "the run's record")

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Keeps other runs out, and settles the writes of a run that was killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            # The system frees the lock if this process is killed.
            lock = filelock.FileLock(self.path / ".lock", blocking=False).acquire()
        except filelock.Timeout:
            raise RuntimeError(
                f"folder: another run is using {self.path}. Wait for it to end, or {NEW_FOLDER}."
            ) from None
        with lock:
            for folder in (self.path, self.checkpoints, self.policy, self.best_weights):
                recover(folder)
            yield

    def latest_checkpoint(self) -> Path | None:
        """Finds the checkpoint with the most steps. A user's copy under another name is none."""
        numbered = [path for path in self.checkpoints.glob("*") if path.name.isdecimal()]
        numbered.sort(key=lambda path: int(path.name), reverse=True)
        return next(filter(_is_ours, numbered), None)


def _upgraded(record: Record) -> Record:
    """Adds to a record of format 1 what its run did without saying so."""
    known = options_of(ALGORITHMS[record.identity["agent"]])
    newer = "memory", "memory_steps", "board_window"
    added = {name: known[name].default for name in newer if name in known}
    settings = {**record.settings, **added, "log_info": []}
    if "exploration_steps" in known:  # only DQN and C51 had it
        settings.setdefault("exploration_steps", 1)
    if settings["eval_max_steps"] == 10_000:  # its default, and no choice
        settings["eval_max_steps"] = None
    identity = {**record.identity, **added, "encoding": 1}
    return replace(record, identity=identity, settings=settings, chosen=tuple(settings))


def _is_ours(checkpoint: Path) -> bool:
    if not checkpoint.is_dir() or checkpoint.name != str(steps := int(checkpoint.name)):
        return False
    if (names := set(os.listdir(checkpoint))) and names.isdisjoint(CHECKPOINT):
        return False
    with reading(checkpoint / PROGRESS):
        return bool(read_json(checkpoint / PROGRESS).get("steps", steps) == steps)


@contextmanager
def reading(file: object, fix: str = RESTORE) -> Iterator[None]:
    """Turns whatever goes wrong in the block into a ValueError that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        state = "missing" if isinstance(error, FileNotFoundError) else "damaged"
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise ValueError(f"folder: {file} is {state} ({why.rstrip('.')}). {fix}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object."""
    return {**json.loads(path.read_bytes())}


def write_json(path: Path, value: object, what: str) -> None:
    """Replaces a JSON file in one step."""
    write_file(path, json.dumps(value, indent=1).encode(), what)
