import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import adapt, load, load_batch, mask_splitter, to_tf_env, wrap_env

from tf_agents.drivers import py_driver
from tf_agents.metrics import py_metrics
from tf_agents.policies import random_py_policy, random_tf_policy

from support.agents import assert_trains, build_agent, collect
from support.envs import Duck, Scripted
from support.taxi import RefusesMaskedActions
from support.values import assert_same

MASKED_TAXI = {
    "gym_env_wrappers": [RefusesMaskedActions],
    "info_keys": ["action_mask"],
    "max_episode_steps": 9,
}
SPLITTER = {"observation_and_action_constraint_splitter": mask_splitter}
TAXIS = [lambda: load("Taxi", **MASKED_TAXI), lambda: load_batch("Taxi", 3, **MASKED_TAXI)]


@pytest.mark.slow
@pytest.mark.parametrize("make", TAXIS, ids=["single", "batch"])
@pytest.mark.parametrize("name", ["dqn", "c51"])
def test_value_agents_never_take_a_masked_action(make, name):
    tf_env = to_tf_env(adapt(make(), name))
    agent = build_agent(name, tf_env, mask_splitter)
    assert_trains(agent, tf_env)
    explorer = random_tf_policy.RandomTFPolicy(
        tf_env.time_step_spec(), tf_env.action_spec(), **SPLITTER
    )
    for policy in (agent.policy, explorer):
        assert collect(tf_env, policy, 40).num_frames() >= 40


@pytest.mark.parametrize("make", TAXIS, ids=["single", "batch"])
def test_the_random_py_policy_never_takes_a_masked_action(make):
    env = make()
    policy = random_py_policy.RandomPyPolicy(env.time_step_spec(), env.action_spec(), **SPLITTER)
    time_step = env.reset()
    for _ in range(40):
        assert_same(
            time_step.observation["action_mask"], env.get_info()["action_mask"].astype(np.int32)
        )
        time_step = env.step(policy.action(time_step).action)


def test_the_masks_of_parts_are_joined_with_the_action():
    mask = (np.int8([1, 0]), np.int8([0, 1, 1]))
    raw = Scripted(action_space=spaces.MultiDiscrete([2, 3]), info={"action_mask": mask})
    env = adapt(wrap_env(raw, info_keys="action_mask"), "dqn")
    allowed = np.flatnonzero(mask_splitter(env.reset().observation)[1])
    assert env.to_env_action(allowed).tolist() == [[0, 1], [0, 2]]


def test_other_keys_are_inferred_or_declared_and_survive_adapt():
    def info(env):
        return {"fuel": 2.5, "action_mask": [1, 0, 1]} | ({"speed": 3} if env.t else {})

    keys = {"fuel": None, "speed": spaces.Box(0, 9, ()), "action_mask": None}
    env = adapt(wrap_env(Scripted(observation=[7, 8], info=info), info_keys=keys), "dqn")
    assert mask_splitter(env.reset().observation)[0].tolist() == [2.5, 7, 8, 0]
    assert_same(
        mask_splitter(env.step(0).observation), (np.float32([2.5, 7, 8, 3]), np.int32([1, 0, 1]))
    )


def test_an_empty_mask_on_the_last_step_allows_everything():
    raw = Scripted(length=1, info=lambda env: {"action_mask": np.int8([1, 0, 0]) * (env.t == 0)})
    env = wrap_env(raw, info_keys="action_mask")
    assert [env.step(0).observation["action_mask"].tolist() for _ in range(2)] == [
        [1, 0, 0],
        [1, 1, 1],
    ]


def test_what_is_missing_is_named():
    with pytest.raises(
        ValueError, match="info/action_mask: expected the key 'action_mask' from reset"
    ):
        wrap_env(Duck(), info_keys="action_mask").reset()
    with pytest.raises(ValueError, match=r"info/fule: .*only 'fuel'.*info_keys=\{'fule': space\}"):
        wrap_env(Scripted(info={"fuel": 1}), info_keys=["fule"])
    with pytest.raises(ValueError, match=r"info_keys=\['action_mask'\]"):
        mask_splitter(np.zeros(3))
    with pytest.raises(ValueError, match=r"expected info\['lives'\]"):
        wrap_env(Scripted(), terminal_on_life_loss=True).reset()


@pytest.mark.slow
class TestAtariLives:
    FIRE = 1

    @pytest.fixture(autouse=True)
    def _needs_ale(self):
        pytest.importorskip("ale_py")

    def ends(self, env, count):
        """For each LAST: its discount and lives, then the lives and the frame of the next FIRST."""
        action, ends = np.full(env.batch_size or (), self.FIRE), []
        time_step = env.reset()
        while len(ends) < count:
            last, time_step = time_step, env.step(action)
            if time_step.is_last():
                lives = np.ravel(env.get_info()["lives"])[0]
            elif last.is_last():
                assert time_step.is_first()
                frame = np.ravel(env.get_info()["episode_frame_number"])[0]
                if frame:
                    assert_same(time_step.observation, last.observation)
                ends.append(
                    (last.discount.item(), lives, np.ravel(env.get_info()["lives"])[0], frame > 0)
                )
        return ends

    @pytest.mark.parametrize("make", [load, lambda name, **options: load_batch(name, 1, **options)])
    def test_a_lost_life_ends_the_episode_and_game_over_starts_a_new_game(self, make):
        env = make("ALE/Breakout-v5", terminal_on_life_loss=True)
        env.seed(0)
        goes_on = [(0, lives, lives, True) for lives in (4, 3, 2, 1)]
        assert self.ends(env, 6) == [*goes_on, (0, 0, 5, False), goes_on[0]]

    @pytest.mark.parametrize(
        "limit", [{"max_episode_steps": 40}, {"gym_kwargs": {"max_num_frames_per_episode": 160}}]
    )
    def test_either_time_limit_truncates_and_starts_a_new_game(self, limit):
        env = load("ALE/Breakout-v5", terminal_on_life_loss=True, **limit)
        env.seed(0)
        assert self.ends(env, 2) == [(0, 4, 4, True), (1, 4, 5, False)]

    def test_a_reset_in_mid_life_or_a_seed_starts_a_new_game(self):
        env = load("ALE/Breakout-v5", terminal_on_life_loss=True)
        self.ends(env, 1)
        env.reset()
        assert env.get_info()["lives"] == 5
        while not env.step(self.FIRE).is_last():
            pass
        env.seed(1)
        env.reset()
        assert env.get_info()["lives"] == 5

    def test_evaluation_counts_whole_games(self):
        def one_game(**options):
            env = load(
                "ALE/Breakout-v5",
                gym_env_wrappers=[gymnasium.wrappers.RecordEpisodeStatistics],
                **options,
            )
            env.seed(0)
            policy = random_py_policy.RandomPyPolicy(
                env.time_step_spec(), env.action_spec(), seed=0
            )
            length = py_metrics.AverageEpisodeLengthMetric()
            py_driver.PyDriver(env, policy, [length], max_episodes=1).run(env.reset())
            return length.result(), list(env.length_queue)

        length, games = one_game()
        assert games == [length]
        life, games = one_game(terminal_on_life_loss=True)
        assert life < length and games == []
