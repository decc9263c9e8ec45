"""`train(data=)`: cloning and conservative Q-learning."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge import load_run, train

import tensorflow as tf
from tf_agents.agents import BehavioralCloningAgent, CqlSacAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.trajectories import restart

from support.lessons import Aim, Doors
from support.logs import logged

pytestmark = pytest.mark.slow
SMALL = {"layers": [16], "learning_rate": 0.01, "batch_size": 32, "eval_every": 0, "xla": False}
quick = partial(train, seed=0, progress=False)


def doors(share_right):
    random = np.random.default_rng(0)

    def act(door, info):
        wrong = (info["action_mask"] - door).argmax()
        return door.argmax() if random.random() < share_right else wrong

    return logged(Doors(), act, 100)


def aims(noise):
    random = np.random.default_rng(0)

    def act(target, _):
        return np.float32(100 + 10 * np.clip(target + random.normal(0, noise), -1, 1))

    return logged(Aim(100), act, 400)


def test_cloning_takes_the_usual_action_where_cql_takes_the_best():
    clone, cql = (
        quick(Doors, x, data=doors(0.3), steps=300, settings=SMALL | {"gamma": 0.5})
        for x in ("auto", "cql")
    )
    assert isinstance(clone.agent, BehavioralCloningAgent) and "bc on Doors, 300" in repr(clone)
    assert clone.evaluate().returns.mean() == 0 and cql.evaluate().returns.mean() == 4
    assert int(cql.agent.train_step_counter) == 300 and cql.history["steps"].tolist()[-1] == 300
    player, seen = clone.player(sample=True, seed=0), (np.eye(3)[0], {"action_mask": [1, 1, 0]})
    counts = np.bincount([player(*seen) for _ in range(300)], minlength=3)
    assert counts[2] == 0 and 50 < counts[0] < 130


@pytest.mark.parametrize(("agent", "noise"), [("bc", 0), ("cql", 0.5)])
def test_a_continuous_action_is_learnt_in_its_own_units(agent, noise):
    settings = SMALL | {"xla": agent == "cql"}
    run = quick(partial(Aim, 100), agent, data=aims(noise), steps=600, settings=settings)
    assert isinstance(run.agent, CqlSacAgent if agent == "cql" else BehavioralCloningAgent)
    assert run.evaluate(30).returns.mean() > -0.12  # the noisy log has -0.35


def test_the_penalty_is_the_same_whether_bounds_are_shared_or_by_element():
    def penalty(high):
        class Pair(Aim):
            def __init__(self):
                self.action_space = spaces.Box(np.float32([-5, -5]), np.float32([5, high]))

        episode = {"observations": [[0], [0]], "actions": [[0, 0]], "rewards": [1]}
        data = [episode | {"terminations": [True], "truncations": [False]}]
        settings = SMALL | {"learning_rate": 1e-20, "action_samples": 1000}
        agent = quick(Pair, "cql", data=data, steps=1, settings=settings).agent
        return float(agent._cql_loss(restart(tf.zeros([8, 1]), 8), tf.zeros([8, 2])))

    assert penalty(5.001) == pytest.approx(penalty(5), abs=0.15)


def test_a_run_resumes_loads_exports_and_is_built_on_without_a_step_of_its_env(tmp_path):
    data, env = doors(1), partial(Doors, fail_at=1)
    go = partial(quick, env, "bc", data=data, settings=SMALL, folder=tmp_path / "a")
    first, second = go(steps=100), go(steps=200)
    assert second.history["steps"].tolist() == [100, 200]
    np.testing.assert_equal(second.env._stream.totals, first.env._stream.totals)
    with pytest.raises(ValueError, match=r"data = '400 steps with the checksum.*has '396 steps"):
        go(steps=300, data=data[1:])
    (loaded := load_run(tmp_path / "a")).export(tmp_path / "policy")
    assert loaded.player()(np.eye(3)[1], mask=[1, 1, 0]) == 1
    assert (
        tfa_bridge.evaluate(
            tmp_path / "policy", tfa_bridge.adapt(tfa_bridge.wrap_env(Doors()), "dqn")
        ).returns.min()
        == 4
    )
    more = quick(
        Doors, data=data[:5], steps=1, start_from=tmp_path / "a", settings={"eval_every": 1}
    )
    assert more.history["eval_return"].tolist() == [4]
    assert more._repr_html_().count("<svg") == 1


def test_a_stock_cloning_agent_can_be_brought_along():
    def build(time_step, action):
        network = QNetwork(time_step.observation, action, fc_layer_params=[8])
        return BehavioralCloningAgent(
            time_step, action, network, tf.keras.optimizers.legacy.Adam(0.02)
        )

    options = {"steps": 100, "build_agent": build, "mask": False, "settings": {"eval_every": 0}}
    assert quick(Doors, "bc", data=doors(1), **options).evaluate().returns.min() == 4


def test_an_agent_and_its_data_must_go_together():
    with pytest.raises(ValueError, match="cql learns from logged episodes, and none were given"):
        quick(Doors, "cql", steps=10)
    with pytest.raises(ValueError, match="dqn learns by acting"):
        quick(Doors, "dqn", data=doors(1), steps=10)
