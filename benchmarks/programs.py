"""How much faster an unedited program is under `tfa-bridge run`.

    python benchmarks/programs.py [rates | whole | memory | atari] [NAME or SCRIPT ...]

`rates` times the programs of stock_programs.py once they are warm. `whole` times the wheel's SAC
and PPO scripts, or the scripts given, from start to exit. The peer is plain Python where Reverb is
installed. Elsewhere these programs do not start without the bridge, so it is `run --no-fast`.
Plain Python can save a policy only with tf-agents' own pin, typing-extensions 4.5.0.
`atari` needs the `envs` extra. The variable REPEATS sets how often `rates` runs each program.
"""

import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gym
import gymnasium
import numpy as np

import tfa_bridge

from common import coin_flips, compare, duration, print_row, start_table, stepper

GAME = "PongNoFrameskip-v4"
STOCK_PROGRAMS = Path(__file__).with_name("stock_programs.py")
NAMES = ["dqn_reverb", "dqn_graph", "dqn_eager", "ppo_graph", "sac_learner"]
REPEATS = int(os.environ.get("REPEATS", 3))
RUN = ["-m", "tfa_bridge", "run"]
PEER = [] if importlib.util.find_spec("reverb") else [*RUN, "--no-fast"]
WAYS = [PEER, RUN, [*RUN, "--fast"]]
HEADINGS = ["`run --no-fast`" if PEER else "`python`", "`run`", "`run --fast`"]
EXAMPLES = Path(importlib.util.find_spec("tf_agents").origin).with_name("examples")
# On Pendulum, since stock can load no MuJoCo task today.
SCRIPTS = {
    "sac/haarnoja18/sac_train_eval.py": (3000, {"initial_collect_steps": 1000}),
    "ppo/schulman17/ppo_clip_train_eval.py": (8, {}),
}


def output_of(way, *words):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *way, *(str(word).format(folder) for word in words)]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr[-3000:])
    return result.stdout


def rates(names):
    """The ways take turns, and the median of each counts."""
    start_table("Env steps a second", *HEADINGS)
    for name in names or NAMES:
        program = [name] if name.endswith(".py") else [STOCK_PROGRAMS, name]
        texts = [[output_of(way, *program) for way in WAYS] for _ in range(REPEATS)]
        found = [[float(re.search(r"rate (\S+)", text)[1]) for text in turn] for turn in texts]
        peer, *ours = map(statistics.median, zip(*found, strict=True))
        print_row(Path(name).stem, f"{peer:,.0f}", *(f"{x:,.0f} ({x / peer:.1f}x)" for x in ours))


def wheel_script(name):
    iterations, bindings = SCRIPTS[name]
    bindings = {"env_name": "Pendulum-v1", "eval_episodes": 5, **bindings}
    flags = [f"--gin_bindings=train_eval.{key}={value!r}" for key, value in bindings.items()]
    return [EXAMPLES / name, "--root_dir={}", f"--num_iterations={iterations}", *flags]


def whole(scripts):
    start_table("From start to exit", *HEADINGS)
    for program in [[script] for script in scripts] or map(wheel_script, SCRIPTS):
        times = []
        for way in WAYS:
            start = time.perf_counter()
            output_of(way, *program)
            times.append(time.perf_counter() - start)
        ours = [f"{duration(seconds)} ({times[0] / seconds:.1f}x)" for seconds in times[1:]]
        print_row(Path(program[0]).stem, duration(times[0]), *ours)


def memory(names):
    start_table("Peak memory under `run --fast`", "10,000 rounds", "55,000", "100,000")
    for name in names or NAMES[:1]:
        print_row(name, *output_of(WAYS[-1], STOCK_PROGRAMS, name, "memory").splitlines()[-3:])


class FourValues(gym.Wrapper):
    """The least that TF-Agents' Atari wrappers need in order to run on ale-py without us."""

    def reset(self):
        return self.env.reset()[0]

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, info


def atari_steps():
    stack = tfa_bridge.suite_atari.DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING
    ours = tfa_bridge.suite_atari.load(GAME, gym_env_wrappers=stack)
    bare = FourValues(gymnasium.make(GAME).unwrapped)
    for wrapper in stack:
        bare = wrapper(bare)
    bare.reset()

    def bare_step(action):
        if bare.step(action)[2]:
            bare.reset()

    actions = [np.asarray(2 + flip) for flip in coin_flips()]
    return stepper(ours.step, actions), stepper(bare_step, list(map(int, actions)))


def atari(_):
    start_table("Case", "tfa_bridge", "Without it", "Speed")
    compare("An Atari step, against the bare preprocessing", *atari_steps())


if __name__ == "__main__":
    tables = {table.__name__: table for table in (rates, whole, memory, atari)}
    tables[sys.argv[1] if sys.argv[1:] else "rates"](sys.argv[2:])
