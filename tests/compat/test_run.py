"""`tfa-bridge run`, held against Python itself."""

import signal
import textwrap

import pytest

from support.processes import run_python

pytestmark = pytest.mark.slow

REPORT = """
import atexit, pickle, sys
class Own: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[0])
print([name for name in ("numpy", "tensorflow") if name in sys.modules], sys.stdout.errors)
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))), sys.argv))
"""


def run(*words, **options):
    return run_python("-m", "tfa_bridge", "run", *words, **options)


def assert_as_python(*words, cwd):
    ours, theirs = run(*words, cwd=cwd), run_python(*words, cwd=cwd)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    return ours, theirs


@pytest.mark.parametrize("start", ["tool/main.py", "tool", "-m tool.main", "-mtool", "-- link.py"])
def test_a_program_sees_what_python_shows_it(start, tmp_path):
    (tmp_path / "tool").mkdir()
    for name in ("main.py", "__main__.py"):
        (tmp_path / "tool" / name).write_text(REPORT)
    (tmp_path / "link.py").symlink_to("tool/main.py")
    ours, _ = assert_as_python(*start.split(), "--help", "-m", "--", "a b", cwd=tmp_path)
    assert ours.returncode == 0 and ours.stdout.startswith("__main__")


@pytest.mark.parametrize(
    "code",
    [
        "raise SystemExit(7)",
        "raise SystemExit('a reason')",
        "def fail(): 1 / 0\nfail()",
        "def broken(:",
        f"import os; os.kill(os.getpid(), {signal.SIGTERM:d})",
        "import signal; signal.raise_signal(signal.SIGINT)",
    ],
)
def test_a_program_ends_as_under_python(code, tmp_path):
    (tmp_path / "main.py").write_text(code)
    ours, theirs = assert_as_python("main.py", cwd=tmp_path)
    assert ours.returncode != 0 and (ours.stderr == theirs.stderr or "SIGINT" in code)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ([], 2, "expected a script"),
        (["-m"], 2, "expected a script"),
        (["absent.py"], 2, "can't open file 'absent.py'"),
        (["-m", "absent"], 1, "No module named absent"),
    ],
)
def test_a_wrong_call(words, status, text):
    result = run(*words)
    assert result.returncode == status and text in result.stderr
    assert "Traceback" not in result.stderr


def test_workers_are_patched_however_they_start(tmp_path):
    code = """
        import os
        if __name__ == "__main__":
            os.environ["TF_USE_LEGACY_KERAS"] = "1"  # as the tutorials do, on any stack
        import multiprocessing, gin, numpy as np
        from tf_agents.environments import ParallelPyEnvironment, suite_gym
        from tf_agents.system import multiprocessing as system

        def main(_):
            gin.parse_config("suite_gym.load.max_episode_steps = 1")
            for method in ("fork", "spawn"):
                multiprocessing.set_start_method(method, force=True)
                # Only ours takes `info_keys`, and on NumPy 2 this env needs a repair.
                make = lambda: suite_gym.load("Acrobot-v1", info_keys=())
                env = ParallelPyEnvironment([make])
                env.reset()
                print(env.step(np.array([0])).step_type)
                env.close()

        if __name__ == "__main__":
            system.handle_main(main)
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(code))
    result = run("main.py", cwd=tmp_path)
    assert result.stdout.split() == ["[2]", "[2]"], result.stderr


def test_a_program_may_import_the_bridge_itself(tmp_path):
    code = """
        from tfa_bridge import BridgeEnvironment, patch, suite_atari, suite_gymnasium
        from tf_agents.environments import suite_gym
        with patch():
            pass
        print(isinstance(suite_gym.load("CartPole-v1"), BridgeEnvironment))
    """
    (tmp_path / "main.py").write_text("import tfa_bridge.suite_gymnasium" + textwrap.dedent(code))
    result = run("main.py", cwd=tmp_path)
    assert result.stdout == "True\n", result.stderr
