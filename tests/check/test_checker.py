import random
import re
import threading
import tracemalloc
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from tfa_bridge import check_env, load, load_batch, to_tf_env, wrap_env

from tf_agents.environments import TFPyEnvironment

from support import faulty, vectors
from support.envs import Duck, Scripted, founding_env
from support.native import Countdown
from support.processes import run_code

check = partial(check_env, tf=False)
quick = partial(check, steps=2000)
NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


def codes(report, notes=False):
    return {(f.code, f.severity) for f in report.findings if notes or f.severity != "note"}


def replay(finding):
    printed = []
    exec(str(finding.reproducer), {"print": printed.append})
    return printed


@pytest.mark.parametrize("env", faulty.FAULTY, ids=lambda env: env.__name__)
def test_an_env_with_one_fault_gets_just_that_code(env):
    needs_full_budget = env in (faulty.DivergesLate, faulty.HoardsALittle)
    timeout = 1 if env is faulty.Hangs else 30
    report = check(env, step_timeout=timeout, steps=20_000 if needs_full_budget else 2000)
    expected = {faulty.FAULTY[env]}
    if env is faulty.LeavesBoundsInTheThirdEpisode:
        expected = codes(report) & {("state-leak", "error")} | expected  # which it is, too
    assert codes(report, notes=True) == expected
    assert report.ok == (faulty.FAULTY[env][1] != "error")
    assert all(f.hint and len(f.message) < 300 for f in report.findings)


@pytest.mark.parametrize("env", faulty.SOUND, ids=lambda env: env.__name__)
def test_a_sound_env_gets_nothing_above_a_note(env):
    assert codes(check(env, steps=6000)) == set()


def test_every_code_is_tested_and_documented():
    from pathlib import Path

    all_codes = set(quick(faulty.Drawn).coverage.checks) | {"tf-failure", "mask-invalid"}
    assert {code for code, _ in faulty.FAULTY.values()} | {"tf-failure"} == all_codes
    page = (Path(__file__).parents[2] / "docs" / "codes.md").read_text()
    assert set(re.findall(r"^### `(.*)`", page, re.M)) == all_codes


def test_one_run_goes_on_after_a_fault_and_counts_repeats():
    class Many(faulty.CrashesFarRight, faulty.Float64, faulty.NanReward, faulty.IntegerFlag):
        pass

    report = quick(Many)
    assert [f.severity for f in report.findings] == ["error", "error", "warning", "warning"]
    by_code = {f.code: f for f in report.findings}
    assert set(by_code) == {"crash", "obs-dtype", "reward-invalid", "flag-invalid"}
    assert by_code["reward-invalid"].step == 60 and by_code["obs-dtype"].count > 1000
    assert re.search(r"IndexError.*faulty.py:\d+ in move: self.tile", by_code["crash"].message)


def test_a_message_gives_the_path_index_expected_and_found():
    (finding,) = quick(faulty.LeavesBoundsWhenHeld).findings
    assert (finding.path, finding.step) == ("observation", 101)
    assert finding.message == "expected a value in [-100.0, 100.0], found -101.0 at index [0]"
    assert "MultiBinary(2)" in quick(faulty.MaskDeclaredAsDiscrete).findings[0].hint
    assert "np.random" in quick(faulty.UsesTheGlobalGenerator).findings[0].message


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


@pytest.mark.parametrize(
    "env",
    [
        faulty.KeepsItsScore,
        faulty.ChangesItsInitialArray,
        faulty.UsesTheGlobalGenerator,
        faulty.DivergesLate,
    ],
)
def test_an_instance_is_enough_to_tell_a_leak_from_chance(env):
    assert codes(check(env())) == {faulty.FAULTY[env]}


def test_what_could_not_run_is_listed_with_the_reason():
    raw = Scripted(terminated=False)
    coverage = quick(raw).coverage
    assert "two instances" in coverage.skipped["state-shared"]
    assert "no episode end" in coverage.skipped["last-step"]
    assert "state-shared" not in coverage.checks and "obs-bounds" in coverage.checks
    assert (coverage.steps >= 2000, coverage.episodes, raw.closed) == (True, 0, False)
    limited = quick(gymnasium.wrappers.TimeLimit(faulty.Endless(), 10**6))
    assert limited.findings == [] and "past the budget" in limited.coverage.skipped["never-ends"]
    assert "full-budget" in check(faulty.Walk, max_seconds=1e-3).coverage.skipped


def test_the_same_seed_gives_the_same_report_and_global_state_is_left_alone():
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    before = state()
    for env in (faulty.UsesTheGlobalGenerator, faulty.NanInACorner, faulty.SeedsTheGlobalGenerator):
        assert quick(env, seed=3) == quick(env, seed=3) != quick(env, seed=4)
    assert state() == before


def test_legacy_envs():
    assert codes(check_env(founding_env, steps=500)) == {("info-invalid", "warning")}
    assert codes(quick(partial(Duck, time_out=True)), notes=True) == set()


def test_our_own_wrapper_hides_nothing():
    assert codes(quick(wrap_env(faulty.Float64(), max_episode_steps=9))) == {
        ("obs-dtype", "warning")
    }


def test_a_leak_of_memory_is_caught_early():
    raw = faulty.HoardsFrames()
    report = check(raw)
    assert len(raw.frames) < 1500 and "about 1 MB a step" in report.findings[0].message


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


def test_a_hang_is_found_from_another_thread_too():
    reports = []
    thread = threading.Thread(target=lambda: reports.append(check(faulty.Hangs, step_timeout=1)))
    thread.start()
    thread.join()
    assert re.search(r"within 1 s, at .*faulty.py:\d+ in move", reports[0].findings[0].message)


def test_a_constructor_that_raises_is_a_finding_and_a_wrong_call_is_an_error():
    assert codes(quick(lambda: 1 / 0)) == {("crash", "error")}
    for target, options, message in [
        ("CartPol-v1", {}, "Near matches"),
        (faulty.Walk, {"env_kwargs": {"size": 3}}, "cannot be called"),
        (faulty.Walk, {"ignore": ["obs-bound"]}, "no such code"),
        (faulty.Walk, {"steps": 0}, "steps: expected"),
        (42, {}, "Expected an env id"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(target, **options)


def test_raise_for_errors_reads_like_the_report():
    report = quick(faulty.NanReward)
    with pytest.raises(AssertionError) as caught:
        report.raise_for_errors()
    assert str(caught.value) == str(report) and "error reward-invalid at reward" in str(report)
    warned = quick(faulty.Float64)
    warned.raise_for_errors()
    with pytest.raises(AssertionError, match="FAILED"):
        warned.raise_for_errors(strict=True)
    assert quick(faulty.NanReward, ignore="reward-invalid").ok


def test_html_shows_seen_ranges_and_keeps_the_users_text_as_text():
    html = quick(faulty.Nasty)._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html and "\x1b" not in html
    html = quick(faulty.LeavesBoundsWhenHeld)._repr_html_()
    assert re.search(r"\[-100, 100\]</td><td[^>]*><span[^>]*>\[-150, 150\]", html)


def test_without_tf_tensorflow_is_never_imported():
    code = """
        import sys, tfa_bridge
        assert tfa_bridge.check_env("CartPole-v1", tf=False, steps=200).ok
        print([name for name in ("tensorflow", "tf_agents", "gym") if name in sys.modules])
    """
    assert run_code(code) == "[]"


class TestUnderTensorFlow:
    @pytest.mark.parametrize(
        "env", [faulty.Masked, faulty.MaskInTheObservation, faulty.SeveralObjectives, "Pendulum-v1"]
    )
    def test_sound_envs_pass(self, env):
        report = check_env(env, steps=500)
        assert codes(report) == set() and "tf-failure" in report.coverage.checks

    def test_a_fault_that_shows_only_in_a_graph(self):
        (finding,) = check_env(faulty.KeyWithASpace, steps=500).findings
        assert finding.code == "tf-failure" and "tf.function" in finding.message

    def test_the_validators_dump_is_put_in_a_few_words(self):
        make = partial(
            Scripted, spaces.Box(0, 1, (84, 84, 4)), observation=np.full((84, 84, 4), 2, np.float32)
        )
        failure = next(f for f in check_env(make, steps=50).findings if f.code == "tf-failure")
        assert "observation: expected a value in [0.0, 1.0], found 2.0" in failure.message
        assert len(failure.message) < 200


class TestNativeEnvs:
    @pytest.mark.parametrize(
        "make",
        [
            Countdown,
            lambda: TFPyEnvironment(Countdown()),
            lambda: to_tf_env(load("CartPole-v1")),
            lambda: load_batch(faulty.Masked, 3),
        ],
    )
    def test_sound_ones_pass(self, make):
        report = check_env(make, steps=1600)
        assert codes(report) == set() and report.coverage.episodes > 2

    @pytest.mark.parametrize(
        ("fault", "code"),
        [
            ("no restart", "api-invalid"),
            ("early restart", "api-invalid"),
            ("mid at reset", "api-invalid"),
            ("no time step", "api-invalid"),
            ("discount", "api-invalid"),
            ("dtype", "obs-dtype"),
            ("list", "obs-dtype"),
            ("reward", "reward-invalid"),
        ],
    )
    def test_faults(self, fault, code):
        found = codes(quick(partial(Countdown, fault)))
        assert (code, "error") in found and {c for c, _ in found} <= {code, "crash"}


class TestVectorEnvs:
    @pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
    def test_sound_ones_pass(self, mode):
        for make in (
            lambda: vectors.sync(mode)([faulty.Masked] * 2, copy=True),
            partial(vectors.Clocks, mode, gives_final=True),
        ):
            report = check_env(make, steps=2000)
            assert codes(report) == set() and report.coverage.episodes > 4

    def test_native_cartpole_and_a_vec_env(self):
        assert codes(quick(lambda: gymnasium.make_vec("CartPole-v1", 8))) == set()
        report = quick(partial(vectors.HandMadeVecEnv, [faulty.Walk] * 2))
        assert codes(report) == {("obs-aliased", "warning")}

    def test_envpool(self):
        envpool = pytest.importorskip("envpool")
        assert (
            codes(
                check_env(lambda: envpool.make("CartPole-v1", "gymnasium", num_envs=4), steps=2000)
            )
            == set()
        )

    @pytest.mark.parametrize("mode", [NEXT, SAME])
    def test_a_fault_in_the_final_observation_of_one_lane(self, mode):
        class LastStrays(faulty.Walk):
            def observe(self):
                return super().observe() + np.float32(500) * (self.t == self.horizon)

        report = quick(lambda: vectors.sync(mode)([faulty.Walk, LastStrays], copy=True))
        assert codes(report) == {("obs-bounds", "error")}

    @pytest.mark.parametrize(
        "options",
        [
            {"real": SAME, "declared": NEXT},
            {"real": SAME, "declared": NEXT, "reward": 0.0},
            {"real": SAME, "declared": NEXT, "reward": 0.0, "gives_final": True},
            {"real": DISABLED, "declared": NEXT, "reward": 0.0},
            {"real": NEXT, "declared": SAME},
            {"real": SAME, "declared": DISABLED},
            {"real": DISABLED, "obeys_mask": False},
        ],
    )
    def test_resets_that_differ_from_the_declared_mode(self, options):
        errors = [
            f for f in quick(partial(vectors.Clocks, **options)).findings if f.severity == "error"
        ]
        assert [(f.code, f.path) for f in errors] == [("api-invalid", "autoreset_mode")]
