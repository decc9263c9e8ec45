"""An agent with `memory` remembers, from collection through training to the export."""

from functools import partial

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge._training.recurrent import MemoryEncoder, Start, after_blank_step, starting_from

import tensorflow as tf
from tf_agents.trajectories import Trajectory, to_transition

from support.games import Relay
from support.lessons import Aim, Cue

train = partial(tfa_bridge.train, seed=0, progress=False)
MEMORY = {"memory": 8, "memory_steps": 6, "layers": [16], "eval_every": 0, "learning_rate": 0.01}


def test_training_sees_what_acting_saw_although_a_sequence_starts_within_an_episode():
    encoder = MemoryEncoder(tf.TensorSpec([2]), 3, start := Start())
    seen, kinds = (
        tf.random.stateless_normal([1, 7, 2], [0, 0]),
        tf.constant([[0, 1, 1, 1, 2, 0, 1]]),
    )
    states, acted = [tf.ones([1, 3])], []  # FIRST forgets these ones
    for t in range(7):
        features, state = encoder(seen[:, t], kinds[:, t], states[-1])
        states.append(state), acted.append(features)
    acted = np.stack(acted, 1)
    assert not np.allclose(acted[:, 2], encoder(seen[:, 2], kinds[:, 2])[0])

    rest = kinds[:, 2:]
    steps = Trajectory(rest, seen[:, 2:], rest, (), tf.roll(rest, -1, 1), *[tf.ones([1, 5])] * 2)
    now, _, following = to_transition(after_blank_step(steps))
    with starting_from([start], [states[2]]):
        for_loss, for_targets = (encoder(x.observation, x.step_type)[0] for x in (now, following))
    assert now.is_last()[0, 0] and start.state is None
    np.testing.assert_allclose(for_loss[:, 1:], acted[:, 2:-1], atol=1e-6)
    np.testing.assert_allclose(for_targets, acted[:, 2:], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ppo", {"rollout": 20, "batch_size": 48, "epochs": 4}),
        ("dqn", {"batch_size": 96, "train_every": 4, "prioritized": True, "gamma": 0.8}),
    ],
)
def test_it_learns_under_a_mask_and_resumes_and_its_export_remembers(agent, settings, tmp_path):
    go = partial(train, Cue, agent, steps=4000, folder=tmp_path / "run")
    go(settings=MEMORY | settings)
    (run := go()).export(tmp_path / "policy")
    judge = tfa_bridge.load_batch(Cue, 4, info_keys="action_mask")
    assert run.evaluate(20).returns.mean() == 1
    assert tfa_bridge.evaluate(tmp_path / "policy", judge, 20, seed=0).returns.mean() == 1
    with pytest.raises(ValueError, match="memory = 8, and this one has 9"):
        go(settings={"memory": 9})


@pytest.mark.slow
def test_each_agent_of_a_game_has_its_own_and_a_continuous_action_gets_ppo():
    settings = {**MEMORY, "rollout": 20, "batch_size": 48, "xla": False}
    run = train(Relay, steps=600, lanes=2, settings=settings)
    assert run.evaluate(3).returns.tolist() == [8, 4, 4]
    assert "PPO" in type(train(Aim, steps=4, settings=settings).agent).__name__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "c51"}, "It is for ppo, dqn"),
        ({"agent": "dqn", "settings": {"memory": 4, "n_step": 3}}, "needs an n_step of 1"),
        ({"network": lambda *specs: None}, "built into train's own networks"),
    ],
)
def test_what_cannot_remember_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        train(Cue, **{"steps": 100, "settings": {"memory": 4}, **arguments})
