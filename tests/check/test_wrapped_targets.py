"""The checker on envs that the bridge has already wrapped."""

from tfa_bridge import adapt, check_env, load_batch, wrap_env

from support.envs import Scripted


def test_reset_options_reach_the_env_and_the_replay():
    raw = Scripted(reward=lambda env: float("nan") if env.resets[-1][1] else 0.0)
    report = check_env(wrap_env(raw, reset_options={"level": 3}), steps=50)
    assert all(options == {"level": 3} for _, options in raw.resets)
    assert "options={'level': 3})" in report.findings[0].reproducer.code


def test_the_checker_and_adapt_agree_on_the_changes():
    batch = load_batch("FrozenLake-v1", 2)
    verdict, changes = check_env(batch, tf=False, steps=50).agents["dqn"]
    assert (
        verdict == "after adapt" and "one-hot" in changes and changes in repr(adapt(batch, "dqn"))
    )
