import random
import re
import tracemalloc

import numpy as np
import pytest

from checking import check, quick, replay
from support import faulty


def test_one_run_goes_on_after_a_fault_and_counts_repeats():
    class Many(faulty.CrashesFarRight, faulty.Float64, faulty.NanReward, faulty.IntegerFlag):
        pass

    report = quick(Many)
    assert [f.severity for f in report.findings] == ["error", "error", "warning", "warning"]
    by_code = {f.code: f for f in report.findings}
    assert set(by_code) == {"crash", "obs-dtype", "reward-invalid", "flag-invalid"}
    assert by_code["reward-invalid"].step == 60 and by_code["obs-dtype"].count > 400
    assert re.search(r"IndexError.*faulty.py:\d+ in move: self.tile", by_code["crash"].message)


def test_a_replay_that_cannot_be_played_to_its_end_does_not_pass():
    assert check(faulty.Walk, replay=[(0, [1, 2])]).ok
    report = check(faulty.Walk, replay=[(0, [1, 7, 2])])
    assert not report.ok and report.findings[0].message.startswith("action 2 of seed 0")


def test_reproducers_are_short_and_replay_the_fault():
    (finding,) = quick(faulty.CrashesFarRight).findings
    assert finding.reproducer.actions == [2] * 12
    with pytest.raises(IndexError):
        replay(finding)
    (finding,) = quick(faulty.NanInACorner).findings
    assert len(finding.reproducer.actions) == 1 and np.isnan(replay(finding)[0][0][0])
    finding = quick(faulty.LeavesBoundsInTheThirdEpisode).findings[0]
    assert len(finding.reproducer.earlier_episodes) == 2 and replay(finding)[0][0][0] == 500


@pytest.mark.parametrize(
    "env", [faulty.IgnoresItsSeed, faulty.KeepsItsScore, faulty.StateOnTheClass]
)
def test_reproducers_of_repeatability_show_two_results_that_differ(env):
    first, second = replay(quick(env).findings[0])
    assert repr(first) != repr(second)


def test_the_same_seed_gives_the_same_report_and_global_state_is_left_alone():
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    before = state()
    for env in (faulty.UsesTheGlobalGenerator, faulty.NanInACorner, faulty.SeedsTheGlobalGenerator):
        assert quick(env, seed=3) == quick(env, seed=3) != quick(env, seed=4)
    assert state() == before


@pytest.mark.slow
def test_the_checkers_own_memory_does_not_grow_with_the_steps():
    class Pictures(faulty.FractionsAsBytes):
        def observe(self):
            return np.full((84, 84, 4), self.t, np.uint8)

    def peak(steps):
        tracemalloc.start()
        check(Pictures, steps=steps)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(4000) - peak(400) < 40 * 84 * 84 * 4
