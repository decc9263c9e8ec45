"""`load_episodes` gives the rows that a driver would have, and refuses a damaged log."""

import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge import adapt, load_episodes, wrap_env
from tfa_bridge._training.returns import ReturnScale

import tensorflow as tf
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories import PolicyStep

from support.lessons import Doors, Stairs
from support.logs import actions_of, logged


class Mixed(gymnasium.Env):
    """Shows a bit of everything, and ends in each of the three ways."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            {
                "z": spaces.Box(-5, 5, (2,), np.float64),
                "a": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
                "camera": spaces.Box(0, 255, (8, 8, 1), np.uint8),
            }
        )
        self.action_space = spaces.Dict(
            b=spaces.Discrete(2, start=4), a=spaces.MultiDiscrete([2, 3])
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample(), {}

    def step(self, action):
        flags = self.np_random.random(2) < 0.2
        return self.observation_space.sample(), float(action["b"]), *map(bool, flags), {}


class Replaying(PyPolicy):
    def __init__(self, env, actions):
        super().__init__(env.time_step_spec(), env.action_spec())
        self.actions, self.convert = actions, getattr(env, "to_agent_action", lambda x: x)

    def _action(self, time_step, policy_state):
        if not time_step.is_last():
            self.latest = self.convert(next(self.actions))
        return PolicyStep(self.latest)


def stacked(dataset):
    return next(iter(dataset.batch(len(dataset)).as_numpy_iterator()))


def at_random(env):
    env.action_space.seed(0)
    return lambda seen, info: env.action_space.sample(
        seen["action_mask"]
        if isinstance(env, Doors) and isinstance(seen, dict)
        else info.get("action_mask")
    )


@pytest.mark.parametrize(
    ("make", "agent", "options"),
    [
        (Mixed, None, {}),
        (Mixed, "dqn", {"stack": 3}),
        (Mixed, "ppo", {"stack": 2, "flatten": False, "normalize": True}),
        (partial(gymnasium.make, "Pendulum-v1", max_episode_steps=6), "sac", {"normalize": True}),
        (partial(gymnasium.make, "Blackjack-v1"), "dqn", {}),
        (partial(Doors, "info"), "dqn", {"stack": 2}),
        (partial(Doors, "observation"), "ppo", {}),
    ],
)
def test_the_rows_equal_a_drivers(make, agent, options):
    episodes = logged(raw := make(), at_random(raw), 12)
    env = live = wrap_env(make(), discount=0.5)
    if agent:
        env = adapt(env, agent, **options)
        live = env.for_evaluation(wrap_env(make(), discount=0.5))
    dataset, rows = load_episodes(iter(episodes), tfa_bridge.to_tf_env(env)), []
    live.seed(0)
    PyDriver(live, Replaying(live, actions_of(episodes)), [rows.append], max_episodes=12).run(
        live.reset()
    )
    ours, theirs = stacked(dataset), tf.nest.map_structure(lambda *x: np.stack(x), *rows)
    assert len(dataset) == len(rows) and sum(ours.step_type == 2) == 12
    played = ours.step_type != 2  # no action counts in a boundary row
    ours, theirs = (
        x._replace(action=[a[played] for a in tf.nest.flatten(x.action)]) for x in (ours, theirs)
    )
    tf.nest.map_structure(np.testing.assert_array_equal, ours, theirs, check_types=False)
    specs = tf.nest.flatten((env.observation_spec(), env.action_spec()))
    found = tf.nest.flatten((dataset.element_spec.observation, dataset.element_spec.action))
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in specs]


def climb(steps, **changes):
    return {
        "observations": [[float(i)] for i in range(steps + 1)],
        **{"actions": [1] * steps, "rewards": [1.0] * steps},
        **{"terminations": [False] * steps, "truncations": [False] * steps},
        **changes,
    }


def test_an_episode_that_stops_has_timed_out_and_one_past_the_limit_goes_on_as_another():
    ends = climb(3, terminations=[0, 0, 1])
    rows = stacked(load_episodes([climb(1), ends], wrap_env(Stairs(), max_episode_steps=2)))
    assert rows.observation.ravel().tolist() == [0, 1, 0, 1, 2, 2, 3]
    assert rows.step_type.tolist() == [0, 2, 0, 1, 2, 0, 2]
    assert rows.discount.tolist() == [1, 1, 1, 1, 1, 0, 1]


def test_the_statistics_take_in_the_data_unless_they_are_anothers():
    env = adapt(wrap_env(Stairs()), "dqn", normalize=True)
    first = load_episodes([climb(4)], env)
    assert stacked(first).observation.ravel() == pytest.approx((np.arange(5) - 2) / 2**0.5)
    load_episodes([climb(99)], env.for_evaluation(wrap_env(Stairs())))
    assert env.to_agent_observation([2.0]) == 0
    load_episodes([climb(9)], env)
    assert stacked(first).observation[0] == env.to_agent_observation([0.0])


def test_a_generator_may_write_over_its_arrays_and_a_list_has_a_value_a_step():
    def overwriting():
        episode = climb(1, observations=np.zeros((2, 1), np.float32))
        for i in range(3):
            episode["observations"][:] = i
            yield episode

    rows = stacked(load_episodes(overwriting(), wrap_env(Stairs())))
    assert rows.observation.ravel().tolist() == [0, 0, 1, 1, 2, 2]
    hands = climb(2, observations=[(5, 1, 0), (9, 1, 0), (20, 1, 1)])
    seen = stacked(load_episodes([hands], tfa_bridge.load("Blackjack-v1"))).observation
    assert [x.tolist() for x in seen] == [[5, 9, 20], [1, 1, 1], [0, 0, 1]]


def test_a_tuple_of_steps_is_never_taken_for_one_of_columns():
    env, hands = tfa_bridge.load("Blackjack-v1"), ((1, 1, 0), (1, 0, 0), (0, 1, 1), (5, 1, 1))
    seen = stacked(load_episodes([climb(3, observations=hands)], env)).observation
    assert seen[0].tolist() == [1, 1, 0, 5]
    with pytest.raises(ValueError, match="observations: expected a column with one reading"):
        load_episodes([climb(2, observations=hands[:3])], env)


def test_pandas_columns_count_by_place():
    pandas = pytest.importorskip("pandas")
    [episode] = logged(raw := Doors("observation"), at_random(raw), 1)
    frame = pandas.DataFrame({k: [*v] for k, v in episode["observations"].items()}, range(9, 4, -1))
    both = episode, episode | {"observations": frame, "rewards": pandas.Series(episode["rewards"])}
    np.testing.assert_equal(*(tuple(stacked(load_episodes([x], wrap_env(raw)))) for x in both))
    episode |= {"observations": frame["door"], "infos": frame}
    rows = stacked(load_episodes([episode], adapt(wrap_env(Doors()), "dqn")))
    np.testing.assert_equal(rows.observation["action_mask"], [*frame["action_mask"]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": [[0.0]] * 3}, "step 3, observations: expected 4 values, one more"),
        ({"actions": [1] * 4}, "step 3, actions: expected 3 values"),
        ({"truncations": False}, "truncations: expected a value for each step"),
        ({"observations": [[0], [1], [-1], [2]]}, r"step 2, observations: .*\[0.0, 1000.0\]"),
        ({"observations": [[0], [np.nan], [1], [2]]}, "step 1, observations: .*finite.*nan"),
        ({"observations": [[0], [1], [1, 2], [2]]}, r"step 2, observations: expected shape \(1,\)"),
        ({"actions": [0, 1, 2]}, r"step 2, actions: expected a value in \[0, 1\], found 2"),
        ({"actions": [0, 0.5, 1]}, "step 1, actions: "),
        ({"rewards": [0, 0, np.inf]}, "step 2, rewards: expected a finite number"),
        ({"rewards": [0, None, 0]}, "step 1, rewards: "),
        ({"rewards": []}, "rewards: expected a step, found none"),
        (
            {"terminations": [False, True, False]},
            "step 1, terminations: expected the episode to end",
        ),
        ({"terminations": ["False"] * 3}, "step 0, terminations: expected True or False"),
        ({"truncations": [0, 0, np.nan]}, "step 2, truncations: expected True or False"),
    ],
)
def test_a_fault_is_named_by_its_episode_step_and_column(changes, message):
    env = wrap_env(Stairs(), max_episode_steps=2)
    with pytest.raises(ValueError, match=f"data: episode 1, {message}"):
        load_episodes([climb(5), climb(3, **changes), climb(1)], env)


@pytest.mark.parametrize("place", ["info", "observation"])
def test_a_forbidden_action_is_refused_unless_the_mask_is_unused(place):
    episodes = logged(raw := Doors(place), at_random(raw), 3)
    masks = episodes[2]["infos" if place == "info" else "observations"]["action_mask"]
    episodes[2]["actions"][1] = masks[1].argmin()
    with pytest.raises(ValueError, match=r"episode 2, step 1, actions: .* that the mask allows"):
        load_episodes(episodes, adapt(wrap_env(Doors(place)), "dqn"))
    assert len(load_episodes(episodes, adapt(wrap_env(Doors(place)), "dqn", mask=False))) == 15


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (climb(1), TypeError, "Put one episode into a list"),
        ([], ValueError, "expected episodes, found none"),
        ([{"obs": [], "observation": []}], ValueError, "'observations', found none. Is it 'obs"),
        ([climb(1, observations=np.eye(3)[:2])], ValueError, "infos: expected 'action_mask'"),
        ("some/data-v0", ImportError, 'the extra "minari"'),
    ],
)
def test_other_data_is_told_what_is_expected(data, error, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(error, match=message):
        load_episodes(data, adapt(wrap_env(Doors()), "dqn"))


@pytest.mark.filterwarnings("ignore::UserWarning")  # of the author and address that it lacks
def test_a_minari_dataset_is_read_as_it_is_or_by_its_id(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    raw = Mixed()
    del raw.observation_space.spaces["camera"]  # Minari 0.5 would store it as a JPEG
    episodes = logged(raw, at_random(raw), 4)
    buffers = [minari.data_collector.EpisodeBuffer(**x) for x in episodes]
    own = {"observation_space": raw.observation_space, "action_space": raw.action_space}
    dataset = minari.create_dataset_from_buffers("tests/mixed-v0", buffers, **own)
    expected, *found = (
        stacked(load_episodes(x, wrap_env(raw))) for x in (episodes, dataset, "tests/mixed-v0")
    )
    np.testing.assert_equal([*map(tuple, found)], [tuple(expected)] * 2)
    with pytest.raises(ValueError, match=r"Did you mean 'tests/mixed-v0'.*Nothing is downloaded"):
        load_episodes("tests/mixed-v1", wrap_env(raw))


def test_the_scale_of_returns_is_that_of_the_same_steps_played():
    scale = ReturnScale(gamma=0.5, size=10)
    scale.fit(np.float32([-14, 0, 2, 4, 0]), np.array([0, 2]))
    assert scale.factor == pytest.approx(10 / ((2**2 + 5**2 + 14**2) / 3) ** 0.5)
