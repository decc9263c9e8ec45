"""Runs TF-Agents' Reverb tutorials and its Actor and Learner scripts under `tfa-bridge run`.

    python tools/stock_programs/run.py [--source CHECKOUT] [--full] [--set BUDGET=N] [NAME ...]

The scripts are in the wheel. The tutorials are read from a checkout of tensorflow/agents, and need
Xvfb, pyvirtualdisplay, imageio-ffmpeg, matplotlib and IPython; SAC's needs PyBullet. Only budgets
and retired env ids change, and `--full` keeps a tutorial's own budgets. Other options, such as
`--replay embedded`, go to `tfa-bridge run`. The exit status is 1 if a program fails.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TUTORIALS = {  # each notebook, and its small budget
    "1_dqn_tutorial": {"num_iterations": 400, "eval_interval": 200, "num_eval_episodes": 2},
    "6_reinforce_tutorial": {"num_iterations": 50, "num_eval_episodes": 2},
    "7_SAC_minitaur_tutorial": {
        "num_iterations": 100,
        "initial_collect_steps": 300,
        "num_eval_episodes": 1,
        "eval_interval": 50,
        "log_interval": 50,
        "policy_save_interval": 50,
        "num_episodes": 1,  # of the video, which PyBullet draws slowly
    },
}
SMALL = {"eval_episodes": 1, "policy_save_interval": 10}
STEPS = {**SMALL, "initial_collect_steps": 100}
CHEETAH = {"env_name": "HalfCheetah-v5"}
SCRIPTS = {  # each module of `tf_agents.examples`, its flags, and its gin bindings
    "dqn.dqn_train_eval": ([], STEPS),
    "dqn.dqn_train_eval_rnn": (["--env_name=CartPole-v0", "--train_sequence_length=4"], STEPS),
    "dqn.mnih15.dqn_train_eval_atari": (
        [],
        {**STEPS, "max_episode_frames_collect": 400, "max_episode_frames_eval": 400},
    ),
    "sac.haarnoja18.sac_train_eval": ([], {**STEPS, **CHEETAH, "replay_buffer_save_interval": 10}),
    "ppo.schulman17.ppo_clip_train_eval": (
        [],
        {**SMALL, **CHEETAH, "collect_sequence_length": 64, "num_epochs": 1},
    ),
}


def script_of(notebook, budget, seed):
    """A notebook's cells as one script, without the lines that only Jupyter understands."""
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = re.sub(r"(?m)^(\s*)([!%]|from __future__ ).*$", r"\1pass", code)
    for name, value in budget.items():
        code, count = re.subn(rf"(?m)^{name} = .*$", f"{name} = {value}", code)
        assert count == 1, f"{notebook} does not set {name} once"
    seeding = "" if seed is None else f"\ntf.keras.utils.set_random_seed({seed})"
    # A notebook leaves its Xvfb running.
    code = re.sub(
        r"(?m)^display = .*$", r"\g<0>\n__import__('atexit').register(display.stop)", code
    )
    return re.sub(r"(?m)^import tensorflow as tf$", rf"\g<0>{seeding}", code)


def program(name, folder, options):
    """What follows `tfa-bridge run`."""
    if name in TUTORIALS:
        notebook = options.source / "docs" / "tutorials" / f"{name}.ipynb"
        budget = {} if options.full else TUTORIALS[name]
        code = script_of(notebook, budget | dict(s.split("=") for s in options.set), options.seed)
        (folder / "tutorial.py").write_text(code, encoding="utf-8")
        return ["tutorial.py"]
    flags, bindings = SCRIPTS[name]
    wheel = Path(importlib.util.find_spec("tf_agents").origin).parent
    return [
        wheel.joinpath("examples", *name.split(".")).with_suffix(".py"),
        *(f"--root_dir={folder}", "--num_iterations=20", "--eval_interval=10", *flags),
        *(f"--gin_bindings=train_eval.{key}={value!r}" for key, value in bindings.items()),
    ]


def run(name, options, run_options):
    with tempfile.TemporaryDirectory() as folder:
        command = "-m", "tfa_bridge", "run", *run_options, *program(name, Path(folder), options)
        # The SAC tutorial would go on from a checkpoint in the temporary folder.
        environment = {**os.environ, "TMPDIR": folder, "MPLBACKEND": "agg"}
        environment["SDL_VIDEODRIVER"] = "dummy"  # or pygame aborts when Xvfb stops
        start = time.monotonic()
        result = subprocess.run(
            [sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True
        )
    returns = re.findall(r"Average ?Return = (-?[\d.]+)", result.stdout + result.stderr)
    verdict = f"FAILED\n{result.stderr[-3000:]}" if result.returncode else "ran"
    print(f"{name}: {verdict} in {time.monotonic() - start:.0f} s.", end=" ")
    print("Returns:", *(f"{float(value):.0f}" for value in returns), flush=True)
    return result.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="a part of a program's name")
    parser.add_argument("--source", type=Path, help="a checkout of tensorflow/agents")
    parser.add_argument("--full", action="store_true", help="keep the tutorials' budgets")
    parser.add_argument("--set", action="append", default=[], metavar="BUDGET=N")
    parser.add_argument("--seed", type=int, help="for a tutorial's Python, NumPy and TensorFlow")
    parser.add_argument("--replay", default="auto")
    options, run_options = parser.parse_known_args()
    names = [*(TUTORIALS if options.source else []), *SCRIPTS]
    chosen = [name for name in names if any(part in name for part in options.names or [""])]
    if not chosen:
        parser.error(f"no program matches. These are: {', '.join(names)}. Tutorials need --source.")
    passed = [run(name, options, ["--replay", options.replay, *run_options]) for name in chosen]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
