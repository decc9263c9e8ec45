"""Every replay shows its fault, and every test fails until the fault is mended."""

import random
import runpy
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import wrap_env

from checking import check, line_of, quick, replay
from support import faulty
from support.envs import Scripted
from support.masked import Corridor  # noqa: F401
from support.native import Countdown
from support.unlearnable import Paid

LUCK = random.Random()  # no seed of an env's reaches it, but each test starts it anew


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    LUCK.seed(1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def put(env):
    """Makes `env`, which is a name in this file or an expression, the target room.py:Env."""
    with open("room.py", "w") as file:
        file.write(f"from {__name__} import *\nEnv = {env}\n")


def run_test(finding):
    with open("test_room.py", "w") as file:
        file.write(finding.reproducer.test)
    names = runpy.run_path("test_room.py")
    names[f"test_{finding.code.replace('-', '_')}"]()


class Gambles(Paid):
    """Leaves its bounds now and then, by a chance that no seed sets."""

    def observe(self):
        return super().observe() + np.float32(500 * (self.t == 1 and LUCK.random() < 0.25))


class GamblesAndCrashes(Paid):
    def move(self, action):
        assert self.t or LUCK.random() >= 0.25


class StartsAnywhere(Paid):
    def __init__(self):
        super().__init__()
        self.size = np.random.randint(10**6)

    def reward(self):
        return np.nan if self.t == 1 + (self.size + random.getrandbits(20)) % 19 else 0.0


class FlipsACoin(Paid):
    def observe(self):
        return np.float32([self.x, np.random.randint(2) if not self.t else 0])


class SticksToItsLastAction(Paid):
    """Now and then it repeats the action before, which may be another episode's."""

    last = 1

    def reset(self, *, seed=None, options=None):
        self.dice = np.random.RandomState(seed)
        return super().reset(seed=seed)

    def move(self, action):
        self.last = self.last if self.dice.rand() < 0.2 else action
        super().move(self.last)


class DropsSeedZero(Paid):
    def reset(self, *, seed=None, options=None):
        self.parts = {"dice": np.random.default_rng(seed or None)}
        return super().reset(seed=seed)

    def reward(self):
        return self.parts["dice"].uniform()


class SamplesItsSpace(Paid):
    def observe(self):
        return self.observation_space.sample()


class MakesAGeneratorEachTime(Paid):
    def reward(self):
        return np.random.default_rng().uniform()


class DrawsInTheConstructor(Paid):
    def __init__(self):
        super().__init__()
        self.prize = np.random.uniform()

    def reward(self):
        return self.prize


class Underflows(Paid):
    dtype = np.float16

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-1, 1, (2,), self.dtype)

    def observe(self):
        return np.array([self.x * 1e-10, self.noise])


class DoesNotUnderflow(Underflows):
    dtype = np.float64


class Narrowed(faulty.CrashesFarRight):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(2)


class MaskByMethod(Paid):
    def action_masks(self):
        return np.full(3, self.t != 4)


class KeepsItsPlace(Countdown):
    games = 0

    def _reset(self):
        self.games += 1
        return super()._reset()._replace(observation=np.int32([min(self.games, 2), 0]))


def batch(env):
    return lambda: gymnasium.vector.SyncVectorEnv([env] * 2)


MENDS = [
    ("space-invalid", "faulty.ChangingSpace", "faulty.Walk"),
    ("api-invalid", "faulty.ThreeValues", "faulty.Walk"),
    ("api-invalid", "faulty.FourValuesAtTheEnd", "faulty.Walk"),
    ("api-invalid", "partial(Countdown, 'no restart')", "Countdown"),
    ("obs-shape", "faulty.ExtraAxisLate", "faulty.Walk"),
    ("obs-dtype", "faulty.Float64", "faulty.Walk"),
    ("obs-structure", "faulty.KeyMissingAtTheEnd", "faulty.Keyed"),
    ("obs-bounds", "faulty.LeavesBoundsWhenHeld", "faulty.TruncatedAtAThousand"),
    ("obs-bounds", "faulty.LeavesBoundsInTheThirdEpisode", "faulty.Float64"),
    ("obs-bounds", "Gambles", "Paid"),
    ("obs-not-finite", "faulty.NanInACorner", "faulty.Steered"),
    ("obs-lossy-cast", "faulty.OverflowsBytes", "faulty.Walk"),
    ("obs-lossy-cast", "Underflows", "DoesNotUnderflow"),
    ("obs-aliased", "faulty.ReusesItsBuffer", "faulty.Walk"),
    ("obs-aliased", "faulty.RingOfBuffers", "faulty.Walk"),
    ("action-mutated", "faulty.ScalesItsAction", "faulty.Steered"),
    ("reward-invalid", "faulty.NanReward", "faulty.Walk"),
    ("reward-invalid", "StartsAnywhere", "Paid"),
    ("reward-invalid", "batch(faulty.NanReward)", "batch(faulty.Walk)"),
    ("flag-invalid", "faulty.IntegerFlag", "faulty.Walk"),
    ("info-invalid", "faulty.ListAsInfo", "faulty.Walk"),
    ("mask-invalid", "faulty.EmptyMask", "faulty.Walk"),
    ("mask-invalid", "MaskByMethod", "Paid"),
    ("not-deterministic", "FlipsACoin", "faulty.ClockInTheInfo"),
    ("not-deterministic", "DropsSeedZero", "faulty.ClockInTheInfo"),
    ("not-deterministic", "DrawsInTheConstructor", "Paid"),
    ("state-leak", "faulty.RemembersOnlyItsFirstEpisode", "faulty.Walk"),
    ("state-leak", "SticksToItsLastAction", "Paid"),
    ("state-leak", "KeepsItsPlace", "Countdown"),
    ("state-shared", "faulty.StateOnTheClass", "faulty.Walk"),
    ("state-shared", "faulty.CountsEpisodesOnTheClass", "faulty.Walk"),
    ("crash", "faulty.CrashesFarRight", "faulty.Walk"),
    ("crash", "faulty.CrashesFarRight", "Narrowed"),
    ("crash", "GamblesAndCrashes", "Paid"),
]
NEED_MORE_PLAY = ("faulty.LeavesBoundsWhenHeld", "batch(faulty.NanReward)", "SticksToItsLastAction")


@pytest.mark.parametrize(("code", "broken", "mended"), MENDS)
def test_a_test_fails_while_the_fault_exists_and_passes_once_it_is_mended(code, broken, mended):
    put(broken)
    steps = 1000 if broken in NEED_MORE_PLAY else 500
    finding = next(f for f in check("room.py:Env", steps=steps).findings if f.code == code)
    assert finding.reproducer.reproduced is True
    with pytest.raises(AssertionError):
        run_test(finding)
    put(mended)
    run_test(finding)


@pytest.mark.parametrize("form", ["{}", "batch({})"])
@pytest.mark.parametrize(
    ("code", "fault"),
    [("not-deterministic", "chance"), ("state-leak", "leak"), ("state-shared", "shared")],
)
def test_a_mend_may_mask_the_actions_that_showed_the_fault(code, fault, form):
    put(form.format(f"partial(Corridor, fault={fault!r})"))
    finding = next(f for f in check("room.py:Env", steps=500).findings if f.code == code)
    with pytest.raises(AssertionError, match="differs at step"):
        run_test(finding)
    put(form.format("Corridor"))
    run_test(finding)


def test_a_test_does_not_pass_because_the_env_now_fails_earlier():
    put("faulty.NanReward")
    (finding,) = quick("room.py:Env").findings
    for env in ("faulty.NoActionSpace", "type('Stops', (Paid,), {'move': None})"):
        put(env)
        with pytest.raises(AssertionError):
            run_test(finding)


def test_the_reset_options_of_a_wrapped_env_reach_its_test():
    raw = Scripted(reward=lambda env: float("nan") if env.resets[-1][1] else 0.0)
    finding = check(wrap_env(raw, reset_options={"level": 3}), steps=50).findings[0]
    assert finding.reproducer.reproduced and "reset_options={'level': 3}" in finding.reproducer.test


def test_running_a_reproducer_does_not_close_an_instance():
    env = MaskByMethod()
    env.close = pytest.fail
    assert check(env, steps=200).findings[0].reproducer.reproduced


def test_a_file_that_can_run_only_once_in_a_process_is_still_replayed():
    with open("once.py", "w") as file:
        file.write("open('lock', 'x').close()\nfrom support.faulty import NanReward as Env")
    assert quick("once.py:Env").findings[0].reproducer.reproduced


def test_replays_print_what_is_wrong():
    then, now = replay(quick(faulty.ReusesItsBuffer).findings[0])
    assert repr(then) != repr(now)
    before, after = replay(quick(faulty.ScalesItsAction).findings[0])
    np.testing.assert_array_equal(before / 2, after)
    coin, drawn = quick(FlipsACoin).findings[0], quick(StartsAnywhere).findings[0]
    for _ in range(3):
        first, second = replay(coin)
        assert repr(first) != repr(second) and np.isnan(replay(drawn)[0][1])


def test_a_replay_that_shows_nothing_is_said_to():
    fuse = [np.nan]

    class Once(Paid):
        def reward(self):
            return fuse.pop() if fuse else 0.0

    report = quick(Once, ignore=["not-deterministic", "state-leak", "state-shared"])
    assert report.findings[0].reproducer.reproduced is False
    assert "did not reproduce" in str(report) and "did not reproduce" in report._repr_html_()


def test_a_long_replay_is_printed_whole_or_not_at_all():
    class Late(faulty.Steered):
        horizon = 2000

        def move(self, action):
            self.seen = {*self.seen, float(action[0])} if self.t else set()
            assert len(self.seen) < self.needed

    for needed, is_shown in ((40, True), (400, False)):
        report = quick(type("Late", (Late,), {"needed": needed}), steps=1000)
        text = str(report).partition("  replay:\n")[2].partition("\n\n")[0]
        compile(f"if True:\n{text}\n    pass", "the report", "exec")
        assert ("env.step" in text) == is_shown and max(map(len, text.splitlines())) < 100


@pytest.mark.parametrize(
    ("env", "line", "cause"),
    [
        (faulty.UsesTheGlobalGenerator, "return np.random.uniform()", "np.random"),
        (faulty.IgnoresItsSeed, "self.x, self.t, self.noise = 0, 0,", "self.np_random"),
        (SamplesItsSpace, "return self.observation_space.sample()", "self.observation_space"),
    ],
)
def test_an_unseeded_draw_has_its_line(env, line, cause):
    (finding,) = check(env, steps=500).findings
    assert line_of(finding).startswith(line) and cause in finding.message
    assert "only seed" not in finding.message


def test_a_generator_that_is_made_anew_with_no_seed_is_found():
    (finding,) = check(DropsSeedZero, steps=500).findings
    assert "only seed 0 fails" in finding.message and "self.parts['dice'] anew" in finding.message
    (finding,) = check(MakesAGeneratorEachTime, steps=500).findings
    assert finding.code == "not-deterministic" and "made with no seed" in finding.hint


def test_an_id_is_made_without_the_wrappers_that_the_checker_left_out():
    import gym

    class FiveValues(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self):
            self.rows = iter([1])
            return 0

        def step(self, action):
            return next(self.rows), 0.0, False, False, {}

    gym.register("FiveValues-v0", entry_point=FiveValues, max_episode_steps=9)
    with pytest.raises(StopIteration):
        replay(quick("FiveValues-v0").findings[0])


def test_a_pyenvironments_replay_has_the_arrays_that_it_was_given():
    finding = quick(partial(Countdown, "early restart")).findings[0]
    assert finding.reproducer.reproduced and "np.array" in finding.reproducer.code
