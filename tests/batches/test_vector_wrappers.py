"""Whatever stands between the bridge and a vector env's lanes sees what it would see without us."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers

from tfa_bridge import wrap_env

from support import vectors
from support.envs import Scripted
from support.oracle import Game

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


def lanes(mode, *lengths):
    return vectors.sync(mode)([partial(Scripted, length=n) for n in lengths])


def run(env, calls):
    env.reset()
    return [env.step(np.zeros(env.num_envs, int)) for _ in range(calls)]


class Counting(VectorWrapper):
    resets = 0

    def reset(self, **keywords):
        self.resets += 1
        return self.env.reset(**keywords)


@pytest.mark.parametrize(
    ("wrapper", "seen"),
    [
        (wrappers.RecordEpisodeStatistics, lambda env: list(env.length_queue)),
        (wrappers.NormalizeReward, lambda env: env.return_rms.var),
        (Counting, lambda env: env.resets),
    ],
)
def test_a_wrapper_with_state_sees_what_it_would_alone(wrapper, seen):
    alone, bridged = (wrapper(lanes(SAME, 3, 10)) for _ in range(2))
    with pytest.raises(ValueError, match=f"under {wrapper.__name__}.*lose its first step"):
        wrap_env(bridged)
    run(wrap_env(bridged, late_start=True), 40)
    run(alone, 40)
    assert seen(bridged) == seen(alone)


@pytest.mark.parametrize(("mode", "limit"), [(NEXT, 4), (SAME, 4), (DISABLED, None)])
def test_what_needs_a_partial_reset_is_refused_with_the_wrappers_name(mode, limit):
    with pytest.raises(ValueError, match="cannot reset one lane alone under Counting"):
        wrap_env(VectorWrapper(Counting(lanes(mode, 3, 9))), max_episode_steps=limit)


@pytest.mark.parametrize("minds_the_final", [False, True])
def test_a_wrapper_that_overlooks_the_final_observation_is_not_believed(minds_the_final):
    class Doubling(VectorWrapper):
        def step(self, actions):
            observations, *rest, infos = self.env.step(actions)
            if minds_the_final and "final_obs" in infos:
                infos["final_obs"][0] *= 2
            return 2 * observations, *rest, infos

    make = partial(Scripted, spaces.Box(0, 9, (1,)), length=9, truncated=lambda env: env.t == 2)
    make = partial(make, observation=lambda env: np.float32([env.t + 1]))
    last = run(wrap_env(Doubling(vectors.sync(SAME)([make])), late_start=True), 2)[-1]
    assert (last.observation.item(), last.discount.item()) == (
        (6, 1) if minds_the_final else (4, 0)
    )


def test_wrappers_without_state_stay_exact():
    source = wrappers.FlattenObservation(wrappers.ClipReward(lanes(NEXT, 2, 9), 0, 0.5))
    steps = run(wrap_env(source, max_episode_steps=3), 5)
    assert [step.step_type[1] for step in steps] == [1, 1, 2, 0, 1] and steps[0].reward[0] == 0.5


def test_a_native_env_is_tested_for_whether_it_takes_a_reset_mask():
    class Copying(vectors.Clocks):
        def reset(self, *, seed=None, options=None):
            return super().reset(options=dict(options or {}))

    steps = run(wrap_env(Copying(NEXT), max_episode_steps=3), 5)
    assert [step.observation[2, 0] for step in steps] == [1, 2, 3, 0, 1]
    with pytest.raises(ValueError, match="cannot reset one lane"):
        wrap_env(vectors.Clocks(NEXT, obeys_mask=False), max_episode_steps=3)


def play_game(env, calls):
    """Gives the cores, under a policy that obeys the mask but after LAST."""
    steps = [env.reset()]
    for _ in range(calls):
        t = steps[-1].observation["core"][:, 0].astype(int)
        steps.append(env.step(np.where(steps[-1].is_last(), 0, (t + 1) % 3)))
    return [step.observation["core"][0].tolist() for step in steps]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "shared"), [(NEXT, False), (NEXT, True), (DISABLED, False), (DISABLED, True)]
)
@pytest.mark.parametrize("level", [0, 1])
def test_hidden_steps_and_resets_in_workers_get_legal_actions_and_true_options(mode, shared, level):
    source = vectors.in_processes(mode, shared)([partial(Game, n, False, "info") for n in (9, 2)])
    options = {"level": level} if level else None
    with wrap_env(source, max_episode_steps=3, reset_options=options) as env:
        episode = [[0, 0, level], [1, 1, level], [2, 3, level], [3, 3, level]]
        assert play_game(env, 2) == episode[:3]  # lane 1 has just ended, and is then reset
        assert play_game(env, 7) == episode * 2


@pytest.mark.slow
def test_a_final_observation_that_a_worker_spoils_is_refused():
    source = vectors.in_processes(SAME, True)([partial(Game, 2, False, "info")])
    with wrap_env(source) as env, pytest.raises(ValueError, match="reuses its buffer"):
        play_game(env, 2)


@pytest.mark.parametrize("place", ["info", "observation", "method"])
def test_a_hidden_step_obeys_a_mask_of_several_parts(place):
    masks = (np.int8([0, 1]), np.int8([0, 0, 1]))

    def make():
        env = Scripted(None, spaces.MultiDiscrete([2, 3]), length=1)
        if place == "observation":
            parts = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
            env.observation_space = spaces.Dict(action_mask=parts)
            env.results["observation"] = {"action_mask": masks}
        elif place == "info":
            env.results["info"] = {"action_mask": masks}
        else:
            env.action_masks = lambda: np.concatenate(masks)
        return env

    source = SyncVectorEnv([make], autoreset_mode=SAME)
    env = wrap_env(source, late_start=True)  # which holds no lane still
    for action in ([0, 0], [1, 2], [0, 0], [1, 2], [9, np.nan]):
        env.step([action])
    assert np.array(source.envs[0].actions).tolist() == [[1, 2]] * 4


def test_reset_infos_are_read_under_a_vec_env_wrapper():
    class KeepsResetInfos(vectors.HandMadeVecEnv):
        reset_infos = [{"level": 7}]

    class Wrapper:  # as in Stable-Baselines3, whose wrappers never fill their own list
        def __init__(self, venv):
            self.venv, self.reset_infos = venv, [{}]

        def __getattr__(self, name):
            return getattr(self.venv, name)

    source = Wrapper(KeepsResetInfos([partial(Scripted, length=1, info=lambda _: {"level": 1})]))
    env = wrap_env(source, info_keys="level", late_start=True)
    assert [env.step([0]).observation["level"][0] for _ in range(3)] == [7, 1, 7]


def test_a_list_of_seeds_is_refused_by_a_native_env_that_takes_one():
    env = wrap_env(gymnasium.make_vec("CartPole-v1", 2))
    env.seed([7, 3])
    with pytest.raises(ValueError, match="takes one seed, not a list"):
        env.reset()


def test_ale_gets_a_seed_for_each_lane():
    pytest.importorskip("ale_py")
    env = wrap_env(gymnasium.make_vec("ALE/Pong-v5", 3))
    env.seed([7, 3, 7]), env.reset()
    frames = env.get_info()["episode_frame_number"]
    assert frames[0] == frames[2] != frames[1]


def test_options_that_automatic_resets_would_drop_are_refused():
    with pytest.raises(ValueError, match=r"reset_options: .*would get none"):
        wrap_env(gymnasium.make_vec("CartPole-v1", 2), reset_options={"low": 0})
