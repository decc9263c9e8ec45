import base64
import io

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from PIL import Image

import tfa_bridge
from tfa_bridge import _agents, adapt, evaluate, load, load_batch, to_tf_env, wrap_env
from tfa_bridge._agents import evaluation

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment
from tf_agents.policies import PolicySaver, PyTFEagerPolicy, py_policy, tf_policy
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import ArraySpec, tensor_spec
from tf_agents.trajectories import PolicyStep

from played import Played
from support.envs import Scripted
from support.games import Relay
from support.values import assert_same


def specs(env):
    return tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))


def random_policy(env):
    return RandomPyPolicy(env.time_step_spec(), env.action_spec(), outer_dims=outer(env))


def outer(env):
    return (env.batch_size,) if env.batched else ()


class CountingTF(tf_policy.TFPolicy):
    """Its action is how many it has taken since its state was new."""

    def __init__(self, env):
        super().__init__(*specs(env), tf.TensorSpec((), tf.int64), automatic_state_reset=False)

    def _action(self, time_step, policy_state, seed=None):
        return PolicyStep(policy_state, policy_state + 1)


class Untraceable(CountingTF):
    def _action(self, time_step, policy_state, seed=None):
        return PolicyStep(tf.constant(policy_state.numpy()), policy_state + 1)


class CountingPy(py_policy.PyPolicy):
    def __init__(self, env):
        super().__init__(
            (env := getattr(env, "pyenv", env)).time_step_spec(),
            env.action_spec(),
            ArraySpec((), np.int64),
        )

    def _action(self, time_step, policy_state):
        return PolicyStep(policy_state, policy_state + 1)


def pays_the_action(length=4):
    return Scripted(None, spaces.Discrete(9), length=length, reward=lambda env: env.actions[-1])


def uneven(*lengths):
    remaining = iter(lengths)
    return load_batch(lambda: pays_the_action(next(remaining)), len(lengths))


ENVS = {
    "single": lambda: wrap_env(pays_the_action()),
    "no auto-reset": lambda: wrap_env(pays_the_action(), auto_reset=False),
    "batch": lambda: uneven(4, 4),
    "tf": lambda: to_tf_env(pays_the_action()),
    "stock tf batch": lambda: TFPyEnvironment(
        BatchedPyEnvironment([wrap_env(pays_the_action()) for _ in range(2)], False)
    ),
}
POLICIES = {
    "tf": CountingTF,
    "python": CountingPy,
    "eager": lambda env: PyTFEagerPolicy(CountingTF(env)),
    "untraceable": Untraceable,
}


@pytest.mark.parametrize("make_env", ENVS.values(), ids=ENVS)
@pytest.mark.parametrize("make_policy", POLICIES.values(), ids=POLICIES)
def test_every_kind_of_policy_plays_every_kind_of_env(make_policy, make_env):
    env = make_env()
    result = evaluate(make_policy(env), env, 5, seed=0)
    assert isinstance(result, tfa_bridge.Evaluation) and result.video is None
    assert (result.returns.tolist(), result.lengths.tolist()) == ([0 + 1 + 2 + 3] * 5, [4] * 5)


def test_a_saved_policy_plays(tmp_path):
    env = uneven(4, 3)
    PolicySaver(CountingTF(env)).save(str(tmp_path))
    assert evaluate(tf.saved_model.load(str(tmp_path)), env, 4).returns.tolist() == [6, 6, 3, 3]


@pytest.mark.parametrize("make_policy", [CountingTF, CountingPy])
def test_lanes_get_equal_shares_however_short_their_episodes(make_policy):
    env = uneven(1, 8, 2)
    result = evaluate(make_policy(env), env, 7)
    assert result.lengths.tolist() == [1, 1, 1, 8, 8, 2, 2]
    assert result.returns.tolist() == [0, 0, 0, 28, 28, 1, 1]
    assert evaluate(make_policy(env), env, 2).lengths.tolist() == [1, 8]


def test_a_last_that_repeats_ends_nothing():
    env = Played([[0, 0], [2, 1], [2, 1], [2, 2]], [[0, 0], [5, 1], [0, 1], [0, 1]])
    result = evaluate(random_policy(env), env, 4)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([5, 5, 3, 3], [1, 1, 3, 3])


def test_a_seed_repeats_the_env_and_a_random_policy():
    env = load_batch("CartPole-v1", 3)
    policy = RandomTFPolicy(*specs(env))
    first, second, other = (evaluate(policy, env, 6, seed=seed).lengths for seed in (1, 1, 2))
    assert first.tolist() == second.tolist() != other.tolist()
    tf.random.set_seed(0)
    policy = RandomTFPolicy(*specs(env := wrap_env(pays_the_action())))
    assert (evaluate(policy, env).returns != evaluate(policy, env).returns).any()


def test_the_statistics_of_a_training_env_do_not_move():
    env = adapt(load_batch("CartPole-v1", 2, seed=0), "dqn", normalize=True)
    env.reset()
    before = env.to_agent_observation(probe := np.full(4, 0.01))
    evaluate(RandomTFPolicy(*specs(env)), to_tf_env(env), 2)
    assert_same(env.to_agent_observation(probe), before)
    env.reset()
    assert (env.to_agent_observation(probe) != before).any()


@pytest.mark.parametrize("make", [lambda: wrap_env(pays_the_action(5)), lambda: uneven(2, 5)])
def test_an_endless_episode_is_an_error(make):
    env = make()
    assert evaluate(random_policy(env), env, 6, max_steps=5).lengths.max() == 5
    with pytest.raises(RuntimeError, match=r"has not ended after 4 steps.*max_episode_steps"):
        evaluate(random_policy(env), env, 6, max_steps=4)


def test_rewards_of_several_parts_are_added_up_apart():
    raw = Scripted(length=3, reward={"<b>": np.float32([1, 2])})
    raw.reward_space = spaces.Dict({"<b>": spaces.Box(0, 9, (2,))})
    result = evaluate(random_policy(env := wrap_env(raw)), env, 2)
    assert result.returns["<b>"].tolist() == [[3, 6]] * 2
    assert "return/<b>[1]: 6 ± 0" in repr(result) and "<b>" not in result._repr_html_()


class Drawn(Scripted):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    render_mode = "rgb_array"

    def render(self):
        return np.full((4, 6, 3), (self.t // 256, self.t % 256, 0), np.uint8)


@pytest.mark.parametrize(
    "make", [lambda: wrap_env(Drawn()), lambda: load_batch(Drawn, 2), lambda: to_tf_env(Drawn())]
)
def test_the_video_shows_the_first_episode(make):
    result = evaluate(RandomTFPolicy(*specs(env := make())), env, 3, video=True)
    assert result.video[:, 0, 0, 1].tolist() == [0, 1, 2, 3, 4, 5]
    page = result._repr_html_()
    gif = Image.open(io.BytesIO(base64.b64decode(page.partition("base64,")[2].rstrip('">'))))
    assert gif.n_frames == 6 and "<td>return</td><td>5</td><td>0</td>" in page


def test_a_long_video_is_thinned_evenly():
    env = wrap_env(Drawn(length=1001))
    steps = evaluate(random_policy(env), env, 1, video=True).video[:, 0, 0] @ [256, 1, 0]
    assert steps.tolist() == [*range(0, 1001, 4), 1001]


def test_only_a_long_run_shows_progress(capsys, monkeypatch):
    env = wrap_env(pays_the_action())
    for seconds, expected in ((np.inf, ""), (0, "evaluate: 2 of 2 episodes, 9 steps\n")):
        monkeypatch.setattr(evaluation, "QUIET_SECONDS", seconds)
        evaluate(random_policy(env), env, 2)
        assert capsys.readouterr().err.rpartition("\r")[2] == expected


def test_bad_arguments_are_named():
    env = load("CartPole-v1")
    policy = RandomTFPolicy(*specs(env))
    with pytest.raises(TypeError, match="policy comes first"):
        evaluate(env, policy)
    with pytest.raises(TypeError, match=r"pass agent\.policy"):
        evaluate(object(), env)
    with pytest.raises(ValueError, match="from 1 up as episodes, found int 0"):
        evaluate(policy, env, 0)
    with pytest.raises(ValueError, match=r"policy expects observation .*\(4,\).*\(2, 4\)"):
        evaluate(policy, adapt(env, "dqn", stack=2))


def test_an_agent_that_never_joins_is_named():
    env = wrap_env(Relay(spans=((0, 4), (9, 10))))
    policy = RandomPyPolicy(env.time_step_spec(), env.action_spec().replace(maximum=0))
    with pytest.raises(RuntimeError, match="lane 1 has only repeated LAST for 20 steps"):
        evaluate(policy, env, 2, max_steps=20)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_observation_that_is_not_finite_stops_it(value):
    def make(at):
        return Scripted(observation=lambda env: np.float32([0, value if env.t == at else 1]))

    env = to_tf_env(load_batch([lambda: make(99), lambda: make(2)]))
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    with pytest.raises(RuntimeError, match=rf"lane 1, observation: .* {value} at index \[1\]"):
        evaluate(policy, env, 2)
    if np.isinf(value):  # a function may well know what to do with it
        assert evaluate(lambda _: 0, env, 2).lengths.tolist() == [5, 5]


@pytest.mark.parametrize(
    ("lengths", "expected", "cut"),
    [([99], [6] * 6, 6), ([2, 99, 5], [2, 2, 6, 6, 5, 5], 2), ([6, 3], [6, 6, 6, 3, 3, 3], 0)],
)
@pytest.mark.parametrize("wrap", [load_batch, lambda makers: wrap_env(SyncVectorEnv(makers))])
def test_episodes_are_cut_in_any_batch_and_only_on_request(wrap, lengths, expected, cut):
    env = wrap([lambda n=n: Scripted(length=n) for n in lengths])
    result = _agents.evaluate(lambda _: 0, env, 6, cut_at=6)
    assert result.lengths.tolist() == result.returns.tolist() == expected and result._cut == cut
    if cut:
        with pytest.raises(RuntimeError, match="has not ended after 6 steps"):
            evaluate(lambda _: 0, env, 6, max_steps=6)


def test_a_cut_restarts_a_game_in_which_an_agent_has_left():
    env = Played([[0, 0], [2, 1], *[[2, 1]] * 9], np.ones((11, 2)))
    assert _agents.evaluate(lambda _: 0, env, 4, cut_at=3).lengths.tolist() == [1, 1, 3, 3]


def test_a_seed_that_cannot_make_the_env_repeat_is_refused():
    env = Played([[0], [2]], np.ones((2, 1)))
    env.dice = np.random.default_rng()
    with pytest.raises(NotImplementedError, match="Played has its own generator"):
        evaluate("random", env, 1, seed=0)
