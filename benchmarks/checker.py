"""The checker: its speed, memory and findings, beside two others. Needs the `envs` extra."""

import signal
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.utils import env_checker

from tfa_bridge import check_env, wrap_env

from tf_agents.environments import utils

from common import duration, print_row, seconds_per_call, start_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import faulty

PEER_SECONDS = 5


def speed():
    def run(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)

    start_table("Run", "Time")
    times = seconds_per_call(
        run("-m", "tfa_bridge", "check", "CartPole-v1", "--no-tf"),
        run("-c", "import tf_agents"),
        rounds=3,
    )
    print_row("`tfa-bridge check CartPole-v1 --no-tf`", duration(times[0]))
    print_row('`python -c "import tf_agents"`', duration(times[1]))
    for name in (
        "CartPole-v1",
        "Pendulum-v1",
        "HalfCheetah-v5",
        "Humanoid-v5",
        "ale_py:ALE/Pong-v5",
        "ale_py:ALE/Breakout-v5",
    ):
        start = time.perf_counter()
        steps = check_env(name, tf=False).coverage.steps
        print_row(
            f"`check_env`, {name.rpartition(':')[2]}, {steps:,} steps",
            duration(time.perf_counter() - start),
        )


class Pictures(faulty.FractionsAsBytes):
    horizon = 1000

    def observe(self):
        return np.full((84, 84, 4), self.t % 256, np.uint8)


def memory():
    start_table("Steps on 84x84x4 observations", "Peak of traced memory")
    for steps in (20_000, 200_000):
        tracemalloc.start()
        check_env(Pictures, tf=False, steps=steps, max_seconds=None)
        print_row(f"{steps:,}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()


class GaveUp(BaseException):
    pass


def complains(checker, make):
    """A peer finds a fault if it raises or warns; running on for ever finds nothing."""

    def give_up(*_):
        raise GaveUp

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, PEER_SECONDS, 1)  # again, if a finalizer swallows it
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            checker(make())
        except GaveUp:
            return False
        except (Exception, SystemExit):
            return True
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    # Gymnasium gives this advice on every env that is not registered, or not normalised.
    advice = ("not having a spec", "recommend using a symmetric")
    return any(
        w.category is not DeprecationWarning and not any(a in str(w.message) for a in advice)
        for w in caught
    )


def findings():
    def ours(make):
        report = check_env(make, tf=False, step_timeout=PEER_SECONDS)
        return any(finding.severity != "note" for finding in report.findings)

    def stock_validator(env):  # stock's own wrapper cannot take these envs at all
        utils.validate_py_environment(wrap_env(env, max_size=100))

    def gymnasiums(env):  # for a registered env it would also open a window
        env_checker.check_env(env, skip_render_check=env.spec is not None)

    checkers = {
        "`check_env`": ours,
        "Gymnasium's `check_env`": lambda make: complains(gymnasiums, make),
        "TF-Agents' validator, over our wrapper": lambda make: complains(stock_validator, make),
    }
    broken = [env for env, (_, severity) in faulty.FAULTY.items() if severity != "note"]
    real = ("CartPole-v1", "Pendulum-v1", "Taxi", "Acrobot-v1", "Hopper-v5")
    sound = faulty.SOUND + [lambda name=name: gymnasium.make(name) for name in real]
    start_table("Checker", f"Faults found, of {len(broken)}", f"False alarms, of {len(sound)}")
    for name, checker in checkers.items():
        print_row(name, sum(map(checker, broken)), sum(map(checker, sound)))


if __name__ == "__main__":
    for section in (speed, memory, findings):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
