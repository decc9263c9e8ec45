import pydoc

import pytest

import tfa_bridge
from tfa_bridge import adapt, load, load_batch, to_gymnasium, to_tf_env

COMMON = {"seed", "set_reset_options", "get_info", "render", "close"}


@pytest.mark.parametrize(
    ("make", "methods"),
    [
        (lambda: load("CartPole-v1"), {*COMMON, "get_state", "duration", "gym"}),
        (lambda: load("CartPole-v1", max_episode_steps=0), {*COMMON, "get_state", "done"}),
        (lambda: load_batch("CartPole-v1", 2), {*COMMON, "batch_size"}),
        (lambda: adapt(load("CartPole-v1"), "dqn"), {*COMMON, "to_env_action"}),
        (lambda: to_tf_env(load("CartPole-v1")), {*COMMON, "pyenv"}),
        (lambda: to_gymnasium(load("CartPole-v1")), {"reset", "step"}),
    ],
)
def test_results_have_public_classes_that_show_their_methods(make, methods):
    env = make()
    assert getattr(tfa_bridge, type(env).__name__) is type(env)
    assert methods <= set(dir(env))
    assert all(name in pydoc.plain(pydoc.render_doc(type(env))) for name in methods)


def test_the_error_and_the_warning_are_public():
    with pytest.raises(tfa_bridge.SpaceError) as caught:
        tfa_bridge.spec_from_gym_space(object(), name="place")
    assert (caught.value.path, caught.value.fault) == ("place", "space")
    assert issubclass(tfa_bridge.BridgeWarning, UserWarning)
