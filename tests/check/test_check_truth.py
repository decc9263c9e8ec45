"""The figures and the reasons in a report are true, and it does not pass what it did not check."""

import re
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import wrap_env

from checking import check, codes, line_of, quick
from support import faulty, unlearnable
from support.advised import build
from support.games import Relay
from support.native import Countdown
from support.unlearnable import Paid


def only(report, code):
    (finding,) = [finding for finding in report.findings if finding.code == code]
    return finding


def ranges(report):
    return {name: (spread.low, spread.high) for name, spread in report.ranges.items()}


def test_a_repeated_last_is_no_episode(tmp_path):
    slots = {"base_init": "super().__init__()", "reward": "1.0"}
    sticky = build("py_environment", tmp_path, **slots, tweak="self.t = min(self.t, 5)")
    report = check(sticky, steps=400)
    assert ranges(report) == {"reward": (1, 1), "return": (5, 5), "episode length": (5, 5)}
    assert report.coverage.episodes == only(report, "api-invalid").count


@pytest.mark.parametrize("make", [Relay, lambda: wrap_env(Relay(), info_keys="action_mask")])
def test_an_idle_agent_adds_nothing_to_the_figures(make):
    report = check(make, steps=400)
    assert ranges(report)["episode length"] == (2, 4)
    assert report.coverage.steps == report.ranges["reward"].count


def test_a_game_is_judged_by_what_each_agent_was_given(tmp_path):
    class Late(Relay):
        def _observe(self, acted):
            observations, infos = super()._observe(acted)
            return {agent: value + 1 for agent, value in observations.items()}, infos

    assert check(Late, steps=400).specs[0].seen == [(1, 5)]
    finding = only(check(partial(Relay, fault="bounds"), steps=400), "obs-bounds")
    assert (
        finding.message
        == "expected a value in [0.0, 9.0], found 99.0 at index [0] (agent 'runner_0')"
    )


def test_a_games_finding_names_the_agent_that_has_the_fault():
    class Second(Relay):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            observations["runner_1"], rewards["runner_1"] = np.float32([-1]), np.nan
            return observations, rewards, *rest

    report = check(Second, steps=40)
    for code in ("obs-bounds", "reward-invalid"):
        assert only(report, code).message.endswith("(agent 'runner_1')")


def test_a_generator_that_is_never_drawn_from_hides_no_leak():
    class Decoy(faulty.KeepsItsScore):
        def reset(self, *, seed=None, options=None):
            self.unused = np.random.default_rng()
            return super().reset(seed=seed)

    assert codes(check(Decoy, steps=300)) == {("state-leak", "error")}


@pytest.mark.parametrize(
    ("slots", "line"),
    [
        ({"start": "self.coin = np.random.random()"}, "self.coin = np.random.random()"),
        (
            {
                "init": "self.dice = np.random.RandomState()",
                "start": "self.coin = self.dice.rand()",
            },
            "self.coin = self.dice.rand()",
        ),
        ({"init": "self.coin = np.random.random()"}, None),
    ],
)
def test_an_old_gym_env_that_no_seed_reaches_does_not_pass(tmp_path, slots, line):
    report = check(build("gym", tmp_path, reward="self.x + self.coin", **slots), steps=300)
    finding = only(report, "not-deterministic")
    assert finding.severity == "warning" and "no seed reaches" in finding.message
    assert (finding.line and line_of(finding)) == line and finding.reproducer.reproduced


def test_a_pyenvironment_that_repeats_only_under_the_checkers_seed_is_not_said_to_repeat():
    assert "takes no seed" in check(Countdown, steps=300).coverage.skipped["not-deterministic"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_envpools_draws_are_no_leak():
    envpool = pytest.importorskip("envpool")
    report = check(lambda: envpool.make_gymnasium("Blackjack-v1", num_envs=2), steps=400)
    assert report.findings == [] and "state-leak" in report.coverage.checks


def test_the_replay_of_a_dm_env_shows_its_observation(tmp_path):
    slots = {
        "method": "def seed(self, seed): pass",
        "convert": "value + np.random.rand(2).astype('f')",
    }
    finding = only(check(build("dm_env", tmp_path, **slots), steps=100), "not-deterministic")
    assert finding.reproducer.reproduced and "result[:-1]" not in finding.reproducer.code


def test_each_agent_that_cannot_fit_has_its_own_reason():
    class Wide(Paid):
        def __init__(self):
            super().__init__()
            self.action_space = spaces.MultiDiscrete([50] * 4)

        def move(self, action):
            self.x = 0

    lines = " ".join(str(check(Wide, steps=20)).split())
    assert re.search(r"cannot fit: dqn, c51 \(action: it has 6,250,000 combinations", lines)
    assert re.search(r"cannot fit: sac, td3, ddpg \(action: it is discrete", lines)


class CrashesEarly(faulty.Endless):
    def move(self, action):
        assert self.t < 2


@pytest.mark.parametrize(
    ("target", "code", "reason"),
    [
        (lambda: wrap_env(CrashesEarly(), max_episode_steps=99), "never-ends", "by a fault"),
        (CrashesEarly, "no-signal", "mend or ignore crash first"),
        (faulty.Steered, "mask-invalid", "the action is not discrete"),
        (faulty.ResetReturnsNothing, "mask-invalid", "no observation could be read"),
        (Countdown, "action-ignored", None),
    ],
)
def test_a_skip_gives_its_real_reason(target, code, reason):
    skipped = quick(target, steps=600 if reason else 2000).coverage.skipped
    assert reason in skipped[code] if reason else code not in skipped


def test_actions_are_not_said_to_matter_where_episodes_do_not_repeat(tmp_path):
    deaf = {"move": "pass", "reward": "np.random.default_rng().random()", "horizon": "20"}
    skipped = quick(build("py_environment", tmp_path, **deaf)).coverage.skipped
    assert "do not repeat" in skipped["action-ignored"]


def test_a_harmless_warning_withholds_no_note():
    class Warned(unlearnable.NeverPaid, faulty.Float64):
        pass

    assert ("no-signal", "note") in codes(check(Warned, steps=2001), notes=True)
    coverage = check(Warned, steps=1000).coverage
    assert "the reward was 0 on every step" in coverage.skipped["no-signal"]
    assert "scale" in coverage.advice


def test_a_goal_that_stays_is_no_fault_while_the_rest_moves():
    class Frozen(Paid):
        def observe(self):
            self.shown = super().observe() if not self.t else self.shown
            return self.shown + np.float32([self.shown[1], 0])

    class Goal(Frozen):
        def observe(self):
            return super().observe() + np.float32([self.x, 0])

    assert "never changed inside an episode" in only(quick(Frozen), "obs-constant").message
    assert quick(Goal).findings == []


@pytest.mark.parametrize(
    ("api", "value", "severity"),
    [
        ("gymnasium", "value.flat", "warning"),
        ("py_environment", "value.flat", "error"),
        ("gymnasium", "map(float, value)", "error"),
        ("gym", "np.array(x for x in value)", "error"),
        ("dm_env", "np.array(dict(enumerate(value)).values())", "error"),
    ],
)
def test_an_iterator_is_named(tmp_path, api, value, severity):
    finding = only(check(build(api, tmp_path, convert=value), steps=50), "obs-dtype")
    assert finding.severity == severity and "an iterator" in finding.message


def test_a_joint_mask_in_the_wrong_shape_is_named(tmp_path):
    slots = {"actions": "gymnasium.spaces.MultiDiscrete([3, 3])"}
    env = build("gymnasium", tmp_path, **slots, info="{'action_mask': np.ones((9, 1), np.int8)}")
    finding = only(check(env, steps=50), "mask-invalid")
    assert "joint" in finding.message and "(9,)" in finding.message


def test_a_pyenvironments_own_mask_method_is_checked(tmp_path):
    env = build("py_environment", tmp_path, method="def action_masks(self): return [1, 1]")
    assert only(check(env, steps=50), "mask-invalid").path == "action_masks()"


def test_the_hint_is_for_the_env_under_a_librarys_wrappers(tmp_path):
    def hint(api, target):
        env = build(api, tmp_path, end="$death", target=f"lambda: {target}")
        return only(check(env, steps=400), "time-limit").hint

    assert "False, True`" in hint("gymnasium", "gymnasium.vector.SyncVectorEnv([Env] * 2)")
    assert "TimeLimit.truncated" in hint("gym", "tfa_bridge.load_batch(Env, 2)")
    assert "ts.truncation" in hint("py_environment", "tfa_bridge.to_gymnasium(Env())")


def test_html_sets_code_as_code_and_folds_the_skips():
    html = quick(faulty.TimeOutAsDeath)._repr_html_()
    assert "`" not in html and "<code>terminated, truncated = False, True</code>" in html
    shown, folded = re.split(r"<details><summary>\d+ checks skipped</summary>", html)
    assert "tf-failure" in folded and "tf-failure" not in shown
