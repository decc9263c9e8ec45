"""The forms in which episodes are given: Minari's datasets, and dicts with their columns."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..._options import nearest
from ..._spaces.errors import show

COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")
INFOS = "infos"


def episodes_in(data: object) -> Iterator[Mapping[str, Any]]:
    """Yields each episode as a dict with all of `COLUMNS`, and `INFOS` or None."""
    if isinstance(data, (str, PurePath)) and os.path.isfile(data):
        raise TypeError(
            f"data: expected episodes, found the path of the file {data}. Read it yourself, and "
            "pass a list with a dict for each episode."
        )
    if isinstance(data, str):
        data = _local_dataset(data)
    if isinstance(data, (Mapping, PurePath)) or not isinstance(data, Iterable):
        fix = " Put one episode into a list." * isinstance(data, Mapping)
        found = "one dict" if fix else show(data)
        raise TypeError(
            "data: expected a Minari dataset, its id, or an iterable of episodes that are dicts, "
            f"found {found}.{fix}"
        )
    for number, episode in enumerate(data):
        given = episode if isinstance(episode, Mapping) else getattr(episode, "__dict__", {})
        for name in (name for name in COLUMNS if name not in given):
            hint = nearest(name, map(str, given.keys() - COLUMNS)).replace("Did you mean", "Is it")
            found = "none" if given else show(episode)
            raise ValueError(
                f"data: episode {number}: expected the column {name!r}, found {found}.{hint} An "
                f"episode is a dict with the keys {', '.join(COLUMNS)}."
            )
        yield {name: given.get(name) for name in (*COLUMNS, INFOS)}


def by_name(column: Any) -> Any:
    """Turns a DataFrame into a dict of its columns, and leaves anything else alone."""
    return dict(column.items()) if hasattr(column, "columns") else column


def by_place(column: Any) -> Any:
    """Turns a Series or a DataFrame into an array, whose index is the step."""
    return column.to_numpy() if hasattr(column, "to_numpy") else column


def _local_dataset(name: str) -> object:
    try:
        import minari
    except ImportError as error:
        raise ImportError(
            f"data: {name!r} is taken for the id of a Minari dataset, and Minari is not installed. "
            'Install tfa_bridge with the extra "minari", or pass the episodes as dicts.'
        ) from error
    try:
        return minari.load_dataset(name, download=False)
    except FileNotFoundError:
        raise ValueError(
            f"data: there is no Minari dataset {name!r} on this machine."
            f"{nearest(name, minari.list_local_datasets())} Nothing is downloaded unasked: call "
            f"minari.download_dataset({name!r}) first."
        ) from None
