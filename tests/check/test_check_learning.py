"""The notes on whether an env can be learnt, and the ranges and plots that go with them."""

import base64
import io
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from PIL import Image

from checking import check, codes, quick
from support import faulty, unlearnable
from support.unlearnable import UNLEARNABLE, Paid


@pytest.mark.parametrize("env", UNLEARNABLE, ids=lambda env: env.__name__)
def test_an_env_that_cannot_be_learnt_gets_just_that_note(env):
    report, (code, path, words) = quick(env), UNLEARNABLE[env]
    report = check(env, steps=3000) if code in report.coverage.skipped else report
    (finding,) = report.findings
    assert (finding.code, finding.severity, finding.path) == (code, "note", path)
    assert words in finding.message and finding.hint
    report.raise_for_errors(strict=True)
    with pytest.raises(AssertionError, match="FAILED"):
        report.raise_for_errors(fail_on=code)


def test_every_note_is_tested_and_documented():
    advice = set(check(Paid, steps=3000).coverage.advice)
    assert {code for code, _, _ in UNLEARNABLE.values()} == advice
    page = (Path(__file__).parents[2] / "docs" / "codes.md").read_text()
    assert set(re.findall(r"^#### `(.*)`", page, re.M)) == advice


class PaidOnlyAtTheEnd(faulty.Walk):
    horizon = 1500

    def observe(self):
        return np.float32([self.t / 100, self.noise])

    def reward(self):
        return float(self.x) if self.t == self.horizon else 0.0


def test_an_action_that_shows_only_at_the_end_of_a_long_episode_is_not_ignored():
    report = check(PaidOnlyAtTheEnd, steps=6000)
    assert "action-ignored" in report.coverage.advice
    assert "action-ignored" not in codes(report)


class MattersOnlyAtItsLimit(unlearnable.Pushed):
    def move(self, action):
        self.x += float(action[0] + action[2]) / 4 + 0.5 * (action[1] == 1)


class PaidAtTheGoal(Paid):
    """Every return is 1, but a discount prefers the short episodes."""

    def reward(self):
        return float(abs(self.x) == 3)

    def flags(self):
        return abs(self.x) == 3, self.t == 500

    def move(self, action):
        self.x += int(action) - 1 or 1


class OpposedObjectives(Paid):
    reward_space = spaces.Box(-9, 9, (2,))

    def reward(self):
        return np.float32([self.x, -self.x]) / 10


@pytest.mark.parametrize(
    "env",
    [
        unlearnable.Pushed,
        unlearnable.Pictured,
        MattersOnlyAtItsLimit,
        PaidAtTheGoal,
        OpposedObjectives,
    ],
)
def test_an_env_that_can_be_learnt_gets_none(env):
    assert check(env, steps=1500).findings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "Taxi", "Blackjack-v1", "Hopper-v5"]
)
def test_none_comes_on_the_standard_envs(name):
    if name == "Hopper-v5":
        pytest.importorskip("mujoco")
    report = check(name, steps=20_000 if name == "Taxi" else 5000)
    assert report.findings == [] and len(report.coverage.advice) == 5


def test_a_goal_that_a_few_long_episodes_happen_to_share_is_not_constant():
    class RareGoal(Paid):
        horizon = 100

        def reset(self, *, seed=None, options=None):
            self.goal = seed % 20 == 19
            return super().reset(seed=seed)

        def observe(self):
            return np.float32([self.x, self.goal])

    assert check(RareGoal, steps=1000).findings == []


def test_an_inverted_mask_is_named():
    class Inverted(Paid):
        def info(self):
            return {"action_mask": np.int8([1, 0, 0])}

        def flags(self):
            return self.x < 0, self.t >= self.horizon

    (finding,) = [f for f in check(Inverted, steps=2400).findings if f.code != "obs-constant"]
    assert "on step 1 with the same return" in finding.message and "inverted" in finding.hint


def test_notes_wait_only_for_faults_that_spoil_their_evidence():
    class Warned(unlearnable.NeverPaid, faulty.Float64):
        pass

    class Broken(unlearnable.NeverPaid, faulty.ShortMask):
        pass

    assert codes(check(Warned, steps=5000), True) == {
        ("obs-dtype", "warning"),
        ("no-signal", "note"),
    }
    assert "5,000 steps" in quick(Warned).coverage.skipped["no-signal"]
    assert not quick(Warned, fail_on="no-signal").ok
    assert "mend" in quick(Broken).coverage.skipped["no-signal"]
    assert codes(quick(Broken, ignore="mask-invalid"), True) == {("no-signal", "note")}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_ranges_count_only_real_steps_in_every_mode(mode):
    def make():
        return SyncVectorEnv([unlearnable.AlwaysPaid] * 2, autoreset_mode=mode)

    report = check(make if mode else unlearnable.AlwaysPaid, steps=2800)
    ranges = {name: (spread.low, spread.high) for name, spread in report.ranges.items()}
    assert ranges == {"reward": (-1, -1), "return": (-20, -20), "episode length": (20, 20)}
    assert "return          [-20, -20], mean -20" in str(report)
    assert codes(report, notes=True) == {("no-signal", "note")}


def test_a_dead_element_of_the_action_is_found_in_a_batch():
    (finding,) = quick(lambda: SyncVectorEnv([unlearnable.DeadActionElement] * 2)).findings
    assert "element [1]" in finding.message


def test_a_notebook_shows_plots_and_the_frame_of_the_faults_step():
    class Strays(faulty.Drawn):
        def reward(self):
            return np.nan if self.t == 7 else 1.0

        def render(self):
            return np.full((4, 6, 3), self.t, np.uint8)

    html = quick(Strays)._repr_html_()
    (png,) = re.findall(r'src="data:image/png;base64,([^"]*)"', html)
    frame = np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))
    assert frame.shape == (160, 240, 3) and (frame == 7).all()
    assert "<b>Reward</b>" in html and "<b>Episode length</b>" in html
    assert "<img" not in quick(faulty.NanReward)._repr_html_()


def test_a_limit_under_a_wrapper_that_skips_frames_is_not_the_envs_own():
    def make(horizon):
        inner = type("Inner", (Paid,), {"horizon": horizon})()
        return gymnasium.wrappers.MaxAndSkipObservation(gymnasium.wrappers.TimeLimit(inner, 100), 4)

    assert ("time-limit", "note") not in codes(quick(make(1000)), notes=True)
    assert ("time-limit", "note") in codes(quick(make(80)), notes=True)
