"""A run's folder: what it was started with, its checkpoint, its logs and its best policy."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from .._install.versions import installed_version
from .algorithms import FIXED

Settings = dict[str, Any]
FORMAT_VERSION = 1
_RECORD, _LOCK, _UNFINISHED = "run.json", ".lock", ".unfinished"
_LIBRARIES = ("tfa-bridge", "tf-agents", "tensorflow", "gymnasium", "gym", "numpy")
_FIX = "Give this run a folder of its own."


class RunFolder:
    """The files of one run. Each appears whole or not at all, however the program ends."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.logs, self.policy = self.path / "logs", self.path / "policy"
        self._checkpoints = self.path / "checkpoints"

    def read_record(self) -> dict[str, Any] | None:
        """Gives what an earlier call recorded, or None if the folder is new or empty."""
        file = self.path / _RECORD
        if not file.exists():
            is_used = self.path.is_file() or any(self.path.glob("[!.]*"))
            if is_used:
                raise ValueError(f"folder: {self.path} holds other things than a run. {_FIX}")
            return None
        record = _read_json(file)
        if (version := record.get("format_version")) != FORMAT_VERSION:
            raise ValueError(
                f"folder: {file} has the format version {version!r}, and this release reads "
                f"{FORMAT_VERSION}. Upgrade tfa_bridge."
            )
        return record

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock if this process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.path / _LOCK, blocking=False):
                yield
        except filelock.Timeout:
            raise RuntimeError(
                f"folder: another run is using {self.path}. Wait for it to end. Or: {_FIX}"
            ) from None

    def require_same(self, record: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
        """Refuses to resume a run of another env, agent, seed or network."""
        for name, value in _as_stored(identity).items():
            if (stored := record["identity"].get(name)) != value:
                raise ValueError(
                    f"folder: {self.path} holds a run with {name} = {stored!r}, and this one has "
                    f"{value!r}. Pass the same to resume it. Or: {_FIX}"
                )

    def write_record(self, identity: Mapping[str, Any], settings: Settings, **more: object) -> None:
        versions = {name: installed_version(name) for name in _LIBRARIES}
        record = {"identity": identity, "settings": settings, **more, "versions": versions}
        write_json(self.path / _RECORD, {"format_version": FORMAT_VERSION, **record})

    def latest_checkpoint(self) -> Path | None:
        found = (path for path in self._checkpoints.glob("*") if path.name.isdecimal())
        return max(found, key=lambda path: int(path.name), default=None)

    def write_checkpoint(self, steps: int, write: Callable[[Path], None]) -> None:
        """Lets `write` fill a new checkpoint, and then removes the earlier ones."""
        draft, path = self._checkpoints / _UNFINISHED, self._checkpoints / str(steps)
        if path.exists():
            return
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        for file in draft.iterdir():
            with open(file, "r+b") as stream:
                os.fsync(stream.fileno())
        draft.rename(path)
        for old in set(self._checkpoints.iterdir()) - {path}:
            shutil.rmtree(old, ignore_errors=True)

    def best_steps(self) -> int | None:
        """Gives the step of the policy in `policy/`, if there is one."""
        file = self.path / "best.json"
        is_there = file.exists() and (self.policy / "saved_model.pb").exists()
        return int(_read_json(file)["steps"]) if is_there else None

    def write_best(self, steps: int, mean_return: float) -> None:
        write_json(self.path / "best.json", {"steps": steps, "return": mean_return})


def fixed_part(settings: Settings) -> Settings:
    """Picks the settings that a checkpoint is built on."""
    return {name: settings[name] for name in FIXED if name in settings}


def write_json(path: Path, value: object) -> None:
    """Replaces a JSON file in one step."""
    draft = path.with_name(f".{path.name}")
    with open(draft, "w", encoding="utf-8") as file:
        json.dump(value, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"folder: {path} is damaged ({error}). Restore it. Or: {_FIX}") from None


def _as_stored(value: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(value)))
