"""Turns the samples that a server sent into batches of arrays."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import cramjam
import numpy as np

from ..backend import Samples
from ..status import Code, StatusError
from ..steps import Spec
from . import messages
from .tensors import Rows, decode_rows, join_rows

Sample: TypeAlias = Sequence[messages.SamplePart]


class _Decoded(NamedTuple):
    info: messages.SampleInfo
    specs: list[Spec]
    squeezed: list[bool]
    columns: list[list[Rows]]


def decode(samples: Sequence[Sample]) -> list[Samples]:
    """Returns the samples in order, as one batch for each run of items of one shape."""
    runs = itertools.groupby(map(_decode_one, samples), lambda item: (item.specs, item.squeezed))
    return [_stack(list(run)) for _, run in runs]


def _decode_one(sample: Sample) -> _Decoded:
    info = sample[0].info
    chunks = {chunk.key: chunk for part in sample for chunk in part.chunks}
    decoded = _Decoded(info, [], [], [])
    try:
        for column in info.item.trajectory.columns:
            row, length, pieces = None, 0, []
            for part in column.slices:
                spec, rows = decode_rows(chunks[part.chunk], part)
                if row is not None and spec != row:
                    raise ValueError(f"one column has steps of {row} and of {spec}")
                row, length = spec, length + part.length
                pieces.append(rows)
            if row is None or (column.squeeze and length != 1):
                raise ValueError(f"a column cannot have {length} steps")
            decoded.specs.append(row if column.squeeze else Spec(row.dtype, (length, *row.shape)))
            decoded.squeezed.append(column.squeeze)
            decoded.columns.append(pieces)
    except (LookupError, ValueError, cramjam.DecompressionError) as error:
        place = f"Item {info.item.key} of table {info.item.table!r}"
        fix = "Delete it with `Client.mutate_priorities`, and check its writer."
        raise StatusError(Code.DATA_LOSS, f"{place} is damaged: {error!r}. {fix}") from None
    return decoded


def _stack(run: Sequence[_Decoded]) -> Samples:
    columns = []
    for index, (dtype, shape) in enumerate(run[0].specs):
        pieces = [rows for decoded in run for rows in decoded.columns[index]]
        columns.append(join_rows(pieces, dtype).reshape(len(run), *shape))
    items = [decoded.info.item for decoded in run]
    return Samples(
        keys=np.array([item.key for item in items], np.uint64),
        probabilities=np.array([decoded.info.probability for decoded in run], np.float64),
        table_sizes=np.array([decoded.info.table_size for decoded in run], np.int64),
        priorities=np.array([item.priority for item in items], np.float64),
        times_sampled=np.array([item.times_sampled for item in items], np.int32),
        columns=columns,
        squeezed=tuple(run[0].squeezed),
    )
