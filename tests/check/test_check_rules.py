import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from checking import check, check_with_tf, codes, quick
from support import faulty
from support.envs import Scripted


def slow_if_among(envs, *slow):
    return [pytest.param(env, marks=[pytest.mark.slow] * (env in slow)) for env in envs]


@pytest.mark.parametrize(
    "env",
    slow_if_among(faulty.FAULTY, faulty.Hangs),
    ids=lambda env: env.__name__,
)
def test_an_env_with_one_fault_gets_just_that_code(env):
    needs_full_budget = env in (faulty.DivergesLate, faulty.HoardsALittle)
    timeout = 1 if env is faulty.Hangs else 30
    report = check(env, step_timeout=timeout, steps=20_000 if needs_full_budget else 1000)
    expected = {faulty.FAULTY[env]}
    if env is faulty.LeavesBoundsInTheThirdEpisode:
        expected = codes(report) & {("state-leak", "error")} | expected  # which it is, too
    assert codes(report, notes=True) == expected
    assert report.ok == (faulty.FAULTY[env][1] != "error")
    assert all(f.hint and len(f.message) < 300 for f in report.findings)


@pytest.mark.parametrize("env", faulty.SOUND, ids=lambda env: env.__name__)
def test_a_sound_env_gets_nothing_above_a_note(env):
    assert codes(check(env, steps=2100 if env is faulty.TruncatedAtAThousand else 1500)) == set()


def test_every_code_is_tested_and_documented():
    all_codes = set(quick(faulty.Drawn).coverage.checks) | {"tf-failure", "mask-invalid"}
    assert {code for code, _ in faulty.FAULTY.values()} | {"tf-failure"} == all_codes
    page = (Path(__file__).parents[2] / "docs" / "codes.md").read_text()
    assert set(re.findall(r"^### `(.*)`", page, re.M)) == {*all_codes, "turn-invalid"}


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
    steps = 20_000 if env is faulty.DivergesLate else 600
    assert codes(check(env(), steps=steps)) == {faulty.FAULTY[env]}


def test_a_leak_of_memory_is_caught_early():
    raw = faulty.HoardsFrames()
    report = check(raw)
    assert len(raw.frames) < 1500 and "about 1 MB a step" in report.findings[0].message


@pytest.mark.slow
class TestUnderTensorFlow:
    @pytest.mark.parametrize(
        "env", [faulty.Masked, faulty.MaskInTheObservation, faulty.SeveralObjectives, "Pendulum-v1"]
    )
    def test_sound_envs_pass(self, env):
        report = check_with_tf(env, steps=500)
        assert codes(report) == set() and "tf-failure" in report.coverage.checks

    def test_a_fault_that_shows_only_in_a_graph(self):
        (finding,) = check_with_tf(faulty.KeyWithASpace, steps=500).findings
        assert finding.code == "tf-failure" and "tf.function" in finding.message

    def test_the_validators_dump_is_put_in_a_few_words(self):
        make = partial(
            Scripted, spaces.Box(0, 1, (84, 84, 4)), observation=np.full((84, 84, 4), 2, np.float32)
        )
        failure = next(f for f in check_with_tf(make, steps=50).findings if f.code == "tf-failure")
        assert "observation: expected a value in [0.0, 1.0], found 2.0" in failure.message
        assert len(failure.message) < 200
