"""The checkpoint's file format: a zip of JSON, NumPy arrays and raw steps, with no pickle.

Format 1 has these members, and the zip's CRCs cover them all:

- `manifest.json`: the format's name and version, each table's settings and totals, and the layouts
  and forms, which the arrays refer to by number.
- `steps.bin`, `steps/sizes.npy`: each step's record once, end to end, and the size of each.
- `N/*.npy` for table N, oldest item first: `keys`, `priorities`, `times_sampled`, `forms`, each
  item's `steps` end to end, and each item's `episodes` end to end with their `episode_counts`.

Numbers in the records are in the byte order that the manifest's dtypes give.
"""

import base64
import dataclasses
import io
import itertools
import json
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO, Any, TypeVar

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ..info import HeapOptions, PrioritizedOptions, SelectorOptions
from ..steps import Column, Spec, form_of, layout_of
from .limiter import Limiter
from .slots import Saved, slots_of
from .table import Settings, Table, Totals

FORMAT = "tfa_bridge replay checkpoint"
VERSION = 1
_T = TypeVar("_T")


class OtherVersion(Exception):
    """The file is of a format version that this release cannot read."""


def write(file: IO[bytes], tables: Sequence[Table]) -> None:
    """Writes tables to a file. They can be used meanwhile."""
    saved = [table.save() for table in tables]
    records = {id(each): each for _, items in saved for item in items.records for each in item}
    forms = _numbered(form for _, items in saved for form in items.forms)
    layouts = _numbered(layout for form in forms for layout in form.layouts)
    record_numbers = _numbered(records)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "layouts": [[(_name(dtype), shape) for dtype, shape in each.specs] for each in layouts],
        "forms": [([layouts[each] for each in form.layouts], form.columns) for form in forms],
        "tables": [
            {**_describe(table.settings), "totals": totals._asdict()}
            for table, (totals, _) in zip(tables, saved, strict=True)
        ],
    }
    with zipfile.ZipFile(file, "w") as archive:

        def put(name: str, values: npt.ArrayLike, dtype: str) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(values, dtype), allow_pickle=False)

        archive.writestr("manifest.json", json.dumps(manifest), zipfile.ZIP_DEFLATED)
        put("steps/sizes", [len(record) for record in records.values()], "<i8")
        with archive.open("steps.bin", "w", force_zip64=True) as member:
            member.writelines(records.values())
        for number, (_, items) in enumerate(saved):
            steps = [record_numbers[id(each)] for item in items.records for each in item]
            put(f"{number}/keys", items.keys, "<u8")
            put(f"{number}/priorities", items.priorities, "<f8")
            put(f"{number}/times_sampled", items.times_sampled, "<i4")
            put(f"{number}/forms", [forms[form] for form in items.forms], "<i8")
            put(f"{number}/steps", steps, "<i8")
            put(f"{number}/episodes", [each for item in items.episodes for each in item], "<u8")
            put(f"{number}/episode_counts", [len(item) for item in items.episodes], "<i8")


def read(file: IO[bytes]) -> list[Table]:
    """Returns the tables in a file.

    Raises:
        OtherVersion: The file's format is not one that this release knows.
        Exception: The file is damaged. The type depends on where.
    """
    with zipfile.ZipFile(file) as archive:

        def get(name: str) -> npt.NDArray[np.generic]:
            data = io.BytesIO(archive.read(f"{name}.npy"))
            array: npt.NDArray[np.generic] = np.load(data, allow_pickle=False)
            _require(
                array.ndim == 1 and (name.endswith("priorities") or array.min(initial=0) >= 0), name
            )
            return array

        manifest = _manifest(archive)
        layouts = [
            layout_of(tuple(Spec(_dtype(dtype), tuple(shape)) for dtype, shape in specs))
            for specs in manifest["layouts"]
        ]
        forms = [
            form_of(
                tuple(layouts[number] for number in numbers),
                tuple(Column(tuple(map(tuple, cells)), squeeze) for cells, squeeze in columns),
            )
            for numbers, columns in manifest["forms"]
        ]
        sizes = get("steps/sizes").tolist()
        _require(sum(sizes) == archive.getinfo("steps.bin").file_size, "the steps' sizes")
        with archive.open("steps.bin") as member:
            records = [member.read(size) for size in sizes]

        tables = []
        for number, entry in enumerate(manifest["tables"]):
            item_forms = [forms[form] for form in get(f"{number}/forms").tolist()]
            steps = [records[step] for step in get(f"{number}/steps").tolist()]
            items = Saved(
                get(f"{number}/keys").astype(np.uint64),
                get(f"{number}/priorities").astype(np.float64),
                get(f"{number}/times_sampled").astype(np.int32),
                _split(steps, [len(form.layouts) for form in item_forms]),
                item_forms,
                _split(
                    get(f"{number}/episodes").tolist(), get(f"{number}/episode_counts").tolist()
                ),
            )
            signature = entry["signature"]
            settings = Settings(
                entry["name"],
                _selector(**entry["sampler"]),
                _selector(**entry["remover"]),
                entry["max_size"],
                Limiter(**entry["limiter"]),
                entry["max_times_sampled"],
                signature and base64.b64decode(signature),
            )
            totals = Totals(**entry["totals"])
            _check(items, settings, totals)
            tables.append(Table(settings))
            tables[-1].load(totals, items)
        return tables


def table_names(file: IO[bytes]) -> set[str]:
    """Returns the names of the tables in a file, without reading their items."""
    with zipfile.ZipFile(file) as archive:
        return {entry["name"] for entry in _manifest(archive)["tables"]}


def _manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = dict(json.loads(archive.read("manifest.json")))
    if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
        raise OtherVersion(f"{manifest['format']} {manifest['version']}")
    names = [entry["name"] for entry in manifest["tables"]]
    _require(0 < len(names) == len(set(names)), "the tables' names")
    return manifest


def _name(dtype: np.dtype[np.generic]) -> str:
    return "bfloat16" if dtype == ml_dtypes.bfloat16 else dtype.str


def _dtype(name: str) -> np.dtype[np.generic]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def _describe(settings: Settings) -> dict[str, object]:
    return {
        **settings._asdict(),
        "sampler": dataclasses.asdict(settings.sampler),
        "remover": dataclasses.asdict(settings.remover),
        "limiter": settings.limiter._asdict(),
        "signature": settings.signature and base64.b64encode(settings.signature).decode(),
    }


def _selector(
    kind: str, is_deterministic: bool, prioritized: dict[str, float], heap: dict[str, bool]
) -> SelectorOptions:
    return SelectorOptions(
        kind, is_deterministic, PrioritizedOptions(**prioritized), HeapOptions(**heap)
    )


def _check(items: Saved, settings: Settings, totals: Totals) -> None:
    """The zip's checksums find changed bytes. This finds values that no table could have had."""
    slots = slots_of(items.keys)
    _require(all(type(total) is int and total >= 0 for total in totals), "the totals")
    _require(type(settings.max_size) is type(settings.max_times_sampled) is int, "the settings")
    _require(len(slots) <= min(totals.inserts, settings.max_size) and settings.max_size, "max_size")
    _require({len(each) for each in items} == {len(slots)}, "the number of items")
    settings.limiter.check(settings.max_size)
    _require(len(np.unique(slots)) == len(slots), "the keys")
    _require(slots.max(initial=0) <= settings.max_size, "the keys")
    for records, form in zip(items.records, items.forms, strict=True):
        for record, layout in zip(records, form.layouts, strict=True):
            fits = len(record) >= layout.size if layout.strings else len(record) == layout.size
            _require(fits, "a step's size")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} and the rest of the file disagree")


def _numbered(values: Iterable[_T]) -> dict[_T, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values))}


def _split(values: Sequence[_T], counts: Sequence[int]) -> list[tuple[_T, ...]]:
    _require(sum(counts) == len(values), "the items' lengths")
    rest = iter(values)
    return [tuple(itertools.islice(rest, count)) for count in counts]
