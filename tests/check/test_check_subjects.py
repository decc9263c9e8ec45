from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from tfa_bridge import load, load_batch, to_tf_env, wrap_env

from tf_agents.environments import TFPyEnvironment

from checking import check, check_with_tf, codes, quick, replay
from support import faulty, vectors
from support.envs import Duck, Scripted, founding_env
from support.games import Relay
from support.native import Countdown

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


def test_legacy_envs():
    assert codes(check_with_tf(founding_env, steps=200)) == {("info-invalid", "warning")}
    assert codes(quick(partial(Duck, time_out=True)), notes=True) == set()


@pytest.mark.filterwarnings("ignore")
def test_a_crash_that_ends_an_async_envs_workers_is_one_finding():
    def make():
        return gymnasium.vector.AsyncVectorEnv([partial(Scripted, reward=lambda _: 1 / 0)] * 2)

    report = check_with_tf(make, steps=8)
    assert [(f.code, f.path) for f in report.findings] == [("crash", "step"), ("tf-failure", "")]
    assert all("ZeroDivisionError" in finding.message for finding in report.findings)


def test_our_own_wrapper_hides_nothing():
    assert codes(quick(wrap_env(faulty.Float64(), max_episode_steps=9))) == {
        ("obs-dtype", "warning")
    }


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
        report = check_with_tf(make, steps=1000)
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
            report = check_with_tf(make, steps=1200)
            assert codes(report) == set() and report.coverage.episodes >= 4

    def test_native_cartpole_and_a_vec_env(self):
        assert codes(quick(lambda: gymnasium.make_vec("CartPole-v1", 8))) == set()
        report = quick(partial(vectors.WithEnvMethod, [faulty.Walk] * 2), steps=1200)
        assert codes(report) == {("obs-aliased", "warning")}

    @pytest.mark.slow
    def test_envpool(self):
        envpool = pytest.importorskip("envpool")
        assert (
            codes(
                check_with_tf(
                    lambda: envpool.make("CartPole-v1", "gymnasium", num_envs=4), steps=1000
                )
            )
            == set()
        )

    @pytest.mark.parametrize("mode", [NEXT, SAME])
    def test_a_fault_in_the_final_observation_of_one_lane(self, mode):
        class LastStrays(faulty.Walk):
            def observe(self):
                return super().observe() + np.float32(500) * (self.t == self.horizon)

        report = quick(lambda: vectors.sync(mode)([faulty.Walk, LastStrays], copy=True), steps=1200)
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


def test_a_refusal_gets_its_code_from_what_the_env_lacks():
    class NoStep(faulty.Walk):
        step = None

    class MultiAgent:
        possible_agents = ("a", "b")

    assert codes(quick(NoStep)) == codes(quick(MultiAgent)) == {("api-invalid", "error")}
    (finding,) = quick(faulty.NoActionSpace).findings
    assert finding.message.endswith("with no action_space") and "two spaces" in finding.hint


class SeedlessGame:
    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    action_space = observation_space

    def reset(self):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        raise KeyError("no such move")


def test_the_reproducer_of_a_game_that_takes_no_seed_passes_none():
    (finding,) = [f for f in quick(SeedlessGame, steps=40).findings if f.code == "crash"]
    assert finding.reproducer.reproduced and "env.reset()" in finding.reproducer.code
    with pytest.raises(KeyError, match="no such move"):
        replay(finding)


class ResetsItself(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, final):
        self.final = final

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        info = {"final_obs": np.array(self.final, np.float32)}
        return self.reset()[0], float(action), True, False, info


@pytest.mark.parametrize(
    ("final", "code"),
    [([1], None), ([2], "obs-bounds"), ([np.nan], "obs-not-finite"), ([1, 1], "obs-shape")],
)
def test_the_final_observation_of_a_single_env_that_resets_itself(final, code):
    report = quick(partial(ResetsItself, final), steps=40)
    assert codes(report) == ({(code, "error")} if code else set())
    assert all(f.reproducer.reproduced for f in report.findings if f.code == code)


def test_a_games_result_that_is_no_dict_is_named():
    class OneFlag(Relay):
        def step(self, actions):
            observations, rewards, _, truncations, infos = super().step(actions)
            return observations, rewards, False, truncations, infos

    (finding,) = quick(OneFlag, steps=40).findings
    assert finding.message.endswith("False as terminations")
    assert finding.hint.startswith("Return terminations as {agent: ")


class Rests(Relay):
    """Its second runner is terminated at step 1, and comes back at step `back`."""

    def __init__(self, back, stays_listed):
        super().__init__([(0, 5)] * 2)
        self.back, self.stays_listed = back, stays_listed

    def step(self, actions):
        observations, rewards, left, truncations, infos = super().step(dict.fromkeys(actions, 0))
        if self.t < self.back:
            left["runner_1"] = True
            if not self.stays_listed and self.agents:
                self.agents.remove("runner_1")
        return observations, rewards, left, truncations, infos


def test_an_agent_that_ends_and_plays_on_without_leaving_is_named():
    (finding,) = quick(partial(Rests, back=2, stays_listed=True), steps=80).findings
    assert (finding.code, finding.path, finding.step) == ("api-invalid", "agents", 2)
    assert finding.message.startswith("'runner_1'") and replay(finding) == [[finding.message]]


@pytest.mark.parametrize(("back", "stays_listed"), [(2, False), (4, False), (9, True)])
def test_an_agent_may_leave_and_come_back_or_stay_ended(back, stays_listed):
    assert codes(quick(partial(Rests, back, stays_listed), steps=80)) == set()
