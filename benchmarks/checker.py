"""The checker's speed and memory. Needs the `envs` extra.

`speed` and `memory` each run one table. `against FOLDER` times this checker beside the one in
another checkout. checker_packages.py scores the findings.
"""

import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

from tfa_bridge import check_env

from common import duration, print_row, seconds_per_call, start_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import faulty

ROOT = Path(__file__).parents[1]
PAIRS = 11  # the ratio of one pair of runs swings by a third
TIMED = """
import sys, time
from tfa_bridge import check_env
check_env(sys.argv[1], tf=False, steps=1)
start = time.process_time()
check_env(sys.argv[1], tf=False, max_seconds=None)
print(time.process_time() - start)
"""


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
    check_env(Pictures, tf=False, steps=100)  # so that no import is counted
    start_table("Steps on 84x84x4 observations", "Peak of traced memory")
    for steps in (20_000, 200_000):
        tracemalloc.start()
        check_env(Pictures, tf=False, steps=steps, max_seconds=None)
        print_row(f"{steps:,}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()


def against(folder, *names):
    def seconds(root, name):
        paths = os.pathsep.join([str(Path(root).resolve()), str(ROOT / "tests")])
        environment = {**os.environ, "PYTHONPATH": paths}
        command = [sys.executable, "-c", TIMED, name]
        return float(subprocess.check_output(command, cwd=root, env=environment))

    start_table("Default check", "This", "The other", "Ratio of processor time")
    for name in names or ("CartPole-v1", "Pendulum-v1", "Taxi", "MountainCar-v0", "Hopper-v5"):
        pairs = [(seconds(ROOT, name), seconds(folder, name)) for _ in range(PAIRS)]
        times = (duration(statistics.median(column)) for column in zip(*pairs, strict=True))
        print_row(name, *times, f"{statistics.median(a / b for a, b in pairs):.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["against"]:
        against(*sys.argv[2:])
    for section in (speed, memory):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
