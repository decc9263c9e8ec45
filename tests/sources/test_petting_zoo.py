import runpy
from functools import partial

import numpy as np
import pytest

from tfa_bridge import (
    adapt,
    check_env,
    load_batch,
    to_tf_env,
    validate_py_environment,
    wrap_env,
)

import tensorflow as tf
from tf_agents.drivers import dynamic_step_driver, py_driver
from tf_agents.environments import TFPyEnvironment, wrappers
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies import fixed_policy, py_tf_eager_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from support.games import Relay
from support.processes import TESTS
from support.values import assert_same


def test_each_agent_is_a_lane_that_is_idle_while_it_does_not_play():
    env = wrap_env(Relay(), discount=0.5, info_keys="action_mask")
    steps = [env.reset(), *(env.step([2, 2, 2]) for _ in range(5))]
    types, rewards, discounts = (np.transpose([s[i] for s in steps]).tolist() for i in range(3))
    assert types == [[0, 1, 1, 1, 2, 0], [0, 1, 2, 2, 2, 0], [2, 0, 1, 2, 2, 2]]
    assert rewards == [[0, 2, 2, 2, 2, 0], [0, 2, 2, 0, 0, 0], [0, 0, 2, 2, 0, 0]]
    assert discounts[1] == [1, 0.5, 0, 0, 0, 1]
    assert all(step.observation["action_mask"].any(axis=1).all() for step in steps)
    assert [s.observation["observation"][2, 0] for s in steps] == [0, 1, 2, 3, 3, 0]


def test_a_time_limit_ends_the_game_for_all_who_still_play():
    env = wrap_env(Relay(((0, 9), (0, 1), (1, 9), (2, 9))), max_episode_steps=2)
    steps = [env.step([0] * 4) for _ in range(4)]
    assert [s.step_type.tolist() for s in steps[2:]] == [[2, 2, 2, 2], [0, 0, 2, 2]]
    assert steps[2].discount.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("in_graph", [False, True])
def test_stock_metrics_count_each_agents_episode_once(in_graph):
    env = wrap_env(Relay())
    policy = fixed_policy.FixedPolicy(
        np.int64(2), *(lambda e: (e.time_step_spec(), e.action_spec()))(to_tf_env(env))
    )
    library = tf_metrics if in_graph else py_metrics
    metrics = [
        library.NumberOfEpisodes(),
        library.EnvironmentSteps(),
        library.AverageReturnMetric(batch_size=3),
        library.AverageEpisodeLengthMetric(batch_size=3),
    ]
    if in_graph:
        driver = dynamic_step_driver.DynamicStepDriver(
            to_tf_env(env), policy, metrics, num_steps=16
        )
        tf.function(driver.run)()
    else:
        policy = py_tf_eager_policy.PyTFEagerPolicy(policy, batch_time_steps=False)
        py_driver.PyDriver(env, policy, metrics, max_steps=16).run(env.reset())
    assert [float(m.result()) for m in metrics] == pytest.approx([6, 16, 16 / 3, 8 / 3])


@pytest.mark.parametrize("kind", [{}, pytest.param({"workers": 2}, marks=pytest.mark.slow)])
def test_a_batch_has_each_games_agents_in_turn(kind):
    makers = [Relay, lambda: Relay(((0, 1), (0, 2), (0, 1))), Relay]
    singles = [wrap_env(make()) for make in makers]
    with load_batch(makers, seed=5, reset_options={"x": 1}, **kind) as batch:
        batch.reset(), [env.reset() for env in singles]
        assert batch.get_attr("given") == tuple((seed, {"x": 1}) for seed in (5, 6, 7))
        for _ in range(9):
            expected = [
                np.concatenate(x) for x in zip(*(e.step([2] * 3) for e in singles), strict=True)
            ]
            assert_same(list(batch.step([2] * 9)), expected)


def test_the_checker_plays_a_game_with_its_masks_and_replays_a_fault():
    assert check_env(Relay, tf=False, steps=400).ok
    assert check_env(wrap_env(Relay(), info_keys="action_mask"), tf=False, steps=400).ok
    [finding] = check_env(partial(Relay, fault="bounds"), tf=False, steps=400).findings[:1]
    assert (finding.code, finding.step) == ("obs-bounds", 3)
    exec(finding.reproducer.code, names := {})
    assert names["result"][0]["runner_0"] == 99
    [finding] = check_env(partial(Relay, fault="unequal"), tf=False).findings
    assert "pad_observations_v0" in finding.hint


def test_a_game_that_forgets_to_empty_its_agents_still_starts_again():
    class Forgetful(Relay):
        def step(self, actions):
            results, self.agents = super().step(actions), self.possible_agents
            return results

    env = wrap_env(Forgetful([(0, 2)] * 2))
    assert [env.step([0, 0]).observation[0, 0] for _ in range(6)] == [0, 1, 2] * 2


def test_a_reward_for_an_agent_that_has_left_is_refused():
    class Generous(Relay):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, {**rewards, "runner_1": 5.0}, *rest

    env = wrap_env(Generous())
    with pytest.raises(ValueError, match=r"paid 5.0 to 'runner_1' on a step in which that agent"):
        [env.step([0] * 3) for _ in range(4)]


def test_what_one_policy_cannot_play_names_the_fix():
    with pytest.raises(ValueError, match=r"observation: .*'runner_1'.*pad_observations_v0"):
        wrap_env(Relay(fault="unequal"))
    with pytest.raises(ValueError, match="with 3 agents, found one with 1"):
        load_batch([Relay, lambda: Relay([(0, 2)])])
    spread = pytest.importorskip("mpe2.simple_spread_v4")
    with pytest.raises(TypeError, match=r"turn-based.*parallel_env\(\)"):
        wrap_env(spread.env())


@pytest.mark.slow
def test_mpe_equals_the_bare_game():
    spread = pytest.importorskip("mpe2.simple_spread_v4")
    env, bare = wrap_env(spread.parallel_env(max_cycles=5)), spread.parallel_env(max_cycles=5)
    env.seed(3)
    assert_same(env.reset().observation, np.stack(list(bare.reset(seed=3)[0].values())))
    for call in range(5):
        step = env.step([call, 1, 2])
        observations, rewards, *_ = bare.step(dict(zip(bare.agents, [call, 1, 2], strict=True)))
        assert_same(step.observation, np.stack(list(observations.values())))
        assert_same(step.reward, np.float32(list(rewards.values())))
    assert step.is_last().all() and step.discount.all()
    assert env.render().shape[::3] == (1, 3)
    env.set_attr("max_cycles", 3)
    assert env.gym.unwrapped.max_cycles == 3
    validate_py_environment(env, 6)
    check_env(spread.parallel_env, steps=400).raise_for_errors(strict=True)


@pytest.mark.slow
def test_the_shared_policy_example_trains():
    pytest.importorskip("mpe2")
    train = runpy.run_path(TESTS.parent / "examples" / "shared_ppo.py")["train"]
    returns = list(train(rounds=2, games=2, workers=2))
    assert len(returns) == 2 and all(-200 < mean < 0 for mean in returns)


@pytest.mark.slow
def test_a_real_game_in_which_agents_die():
    game = pytest.importorskip(
        "pettingzoo.butterfly.knights_archers_zombies.knights_archers_zombies"
    )
    env, bare = (game.parallel_env(spawn_delay=1, max_zombies=30) for _ in range(2))
    env, rng = wrap_env(env), np.random.default_rng(0)
    env.seed(0), env.reset(), bare.reset(seed=0)
    idle_steps = 0
    while bare.agents:
        actions = rng.choice([0, 0, 1, 2], 4)
        playing = np.isin(bare.possible_agents, bare.agents)
        pairs = zip(bare.possible_agents, actions, strict=True)
        observations, rewards, *_ = bare.step({a: x for a, x in pairs if a in bare.agents})
        step = env.step(actions)
        for lane, agent in enumerate(bare.possible_agents):
            assert step.is_last()[lane] == (agent not in bare.agents)
            if playing[lane]:
                assert_same(step.observation[lane], observations[agent])
            assert step.reward[lane] == (rewards[agent] if playing[lane] else 0)
        idle_steps += (~playing).sum()
    assert idle_steps and env.step(actions).is_first().all()


@pytest.mark.parametrize(
    "make",
    [
        to_tf_env,
        TFPyEnvironment,
        lambda env: TFPyEnvironment(wrappers.ActionClipWrapper(env)),
        lambda env: TFPyEnvironment(wrappers.PyEnvironmentBaseWrapper(adapt(env, "dqn"))),
    ],
)
def test_metrics_traced_before_the_first_step_count_rightly_and_a_bandits_still_do(make):
    env, metric = make(wrap_env(Relay())), tf_metrics.NumberOfEpisodes()
    policy = fixed_policy.FixedPolicy(np.int64(2), env.time_step_spec(), env.action_spec())
    driver = dynamic_step_driver.DynamicStepDriver(env, policy, [metric], num_steps=16)
    specs = tensor_spec.add_outer_dims_nest(env.time_step_spec(), [3])
    tf.function(lambda first: driver.run(first)).get_concrete_function(specs)(env.reset())
    assert metric.result() == 6
    for convert in (np.asarray, tf.constant):
        last, discounts = convert(np.int32([2, 2])), convert(np.float32([0.0, -0.0]))
        steps = Trajectory(last, (), (), (), last, (), discounts)
        assert np.array(steps.is_last()).tolist() == [True, False]
        assert np.array(steps._replace(discount=(), step_type=None).is_last()).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda game: delattr(game, "possible_agents"), "no possible_agents. Set self.possible"),
        (lambda game: setattr(game, "reset", lambda seed: {}), "found one dict. Return observ"),
        (lambda game: setattr(game, "agent_iter", iter), "turn-based.*has no opponent"),
    ],
)
def test_a_faulty_game_is_told_the_real_cause(change, message):
    game = Relay()
    game.agents = []
    change(game)
    with pytest.raises((TypeError, ValueError), match=message):
        wrap_env(game).reset()
