"""The ring of steps gives only whole windows of one lane, however it wraps and is restored."""

import numpy as np
import pytest

from tfa_bridge._replay.steps import Spec
from tfa_bridge._training.experience.windows import Windows, read_rows

SPECS = [Spec(np.dtype(np.int32), ()), Spec(np.dtype(np.int64), (2,))]


def steps(lanes, times):
    """Each row holds its lane and its time. Every fifth is a step between episodes."""
    lane = np.arange(lanes)
    return [[np.int32(2 * ((lane + t) % 5 == 4)), np.stack([lane, 0 * lane + t], 1)] for t in times]


def drawn(windows):
    _, rows = windows.read(windows.draw(3000, np.random.default_rng(0))[0])
    assert (rows[:, :, 0] == rows[:, :1, 0]).all() and (np.diff(rows[:, :, 1]) == 1).all()
    return {*map(tuple, rows[:, 0].tolist())}


@pytest.mark.parametrize("is_prioritized", [False, True])
@pytest.mark.parametrize(("size", "bunch"), [(100, 1), (31, 1), (31, 7), (10, 20)])
def test_every_whole_window_that_is_kept_is_drawn_and_no_other(
    size, bunch, is_prioritized, tmp_path
):
    windows = Windows(SPECS, size, 3, is_prioritized)
    assert not windows.has_any()
    for first in range(0, 20, bunch):
        windows.extend(steps(3, range(first, min(first + bunch, 20))))
    rows = [(lane, t) for t in range(20) for lane in range(3)]
    whole = {(lane, t) for lane, t in rows if t < 18 and (lane + t) % 5 != 4}
    assert windows.has_any() and drawn(windows) == whole & {*rows[-size:]}

    windows.save(tmp_path / "replay")
    resumed = Windows(SPECS, size + 8, 3, is_prioritized)
    resumed.load(read_rows(tmp_path / "replay"))
    resumed.extend(steps(2, range(100, 104)))  # with other lanes, and no window across the gap
    assert drawn(resumed) == drawn(windows) | {(0, 100), (1, 100), (0, 101), (1, 101)}


@pytest.mark.parametrize(
    ("specs", "length", "message"), [(SPECS[:1], 3, "another env"), (SPECS, 5, "shorter than")]
)
def test_steps_of_another_run_are_refused(specs, length, message, tmp_path):
    windows = Windows(SPECS, 50, 3, is_prioritized=False)
    windows.extend(steps(2, range(9)))
    windows.save(tmp_path / "replay")
    with pytest.raises(ValueError, match=message):
        Windows(specs, 50, length, is_prioritized=False).load(read_rows(tmp_path / "replay"))
