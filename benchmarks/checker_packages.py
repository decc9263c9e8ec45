"""The checker beside Gymnasium's, on env packages from PyPI that other people wrote.

Install them apart from the bridge, since their pins disagree with TF-Agents':

    pip install --no-deps --target FOLDER $(python benchmarks/checker_packages.py --requirements)
    PYTHONPATH=FOLDER python benchmarks/checker_packages.py [WORD...]

With words, it runs only the packages whose names hold one. Each checker gets a process of its own.
"""

import importlib
import json
import subprocess
import sys
import warnings

from common import print_row

# The package, its version, and a target.
PACKAGES = [
    ("flappy-bird-gymnasium", "0.4.0", "flappy_bird_gymnasium:FlappyBird-v0"),
    ("gym-anytrading", "2.0.0", "gym_anytrading:stocks-v0"),
    ("gym-electric-motor", "3.0.3", "gym_electric_motor:Cont-CC-PermExDc-v0"),
    ("gym-pusht", "0.1.8", "gym_pusht:gym_pusht/PushT-v0"),
    ("gymnasium-2048", "0.1.2", "gymnasium_2048:gymnasium_2048/TwentyFortyEight-v0"),
    ("highway-env", "1.12.2", "highway_env:parking-v0"),
    ("minatar", "1.0.15", "minatar.gym:BaseEnv"),
    ("minigrid", "3.3.0", "minigrid:MiniGrid-DoorKey-8x8-v0"),
    ("mo-gymnasium", "1.3.3", "mo_gymnasium:minecart-v0"),
    ("mobile-env", "2.1.0", "mobile_env:mobile-small-central-v0"),
    ("popgym", "1.0.7", "popgym:popgym-BattleshipEasy-v0"),
    ("tetris-gymnasium", "0.3.1", "tetris_gymnasium.envs:tetris_gymnasium/Tetris"),
]
ARGUMENTS = {"minatar": {"game": "breakout"}}
THEIR_NEEDS = [
    "chex",
    "pandas<2.3",
    "pymunk<7",
    "pytz",
    "scipy<1.14",
    "seaborn",
    "shapely",
    "svgpath2mpl",
]
# Gymnasium gives this advice on most envs, sound or not.
ADVICE = (
    "not having a spec",
    "symmetric and normalized",
    "different from the unwrapped",
    "infinity",
    "precision lowered",
)


def ours(package, target):
    arguments = [
        f"--env-arg={name}={value!r}" for name, value in ARGUMENTS.get(package, {}).items()
    ]
    command = ["-m", "tfa_bridge", "check", target, "--no-tf", "--format=json", *arguments]
    (report,) = json.loads(run(*command))["reports"]
    if "load_error" in report:
        sys.exit(report["load_error"])
    findings = report["findings"]

    def codes(*severities):
        found = dict.fromkeys(f"`{f['code']}`" for f in findings if f["severity"] in severities)
        return ", ".join(found) or "none"

    shown = [f["reproducer"]["reproduced"] for f in findings if f["reproducer"]]
    replays = f"{shown.count(True)} of {len(shown)}" if shown else ""
    return codes("error", "warning"), codes("note"), replays


def gymnasiums(package, target):
    """What its checker raises or warns of. It stops at the first error."""
    import gymnasium
    from gymnasium.utils.env_checker import check_env

    module, _, name = target.partition(":")
    make = getattr(importlib.import_module(module), name, None)
    env = make(**ARGUMENTS.get(package, {})) if make else gymnasium.make(name).unwrapped
    said = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True)  # which would open a window
        except Exception as error:
            said.append(f"raises: {error}")
    for text in (str(w.message) for w in caught):
        if "WARN: " in text and not any(advice in text for advice in ADVICE):
            said.append(f"warns: {text.partition('WARN: ')[2].removesuffix(chr(27) + '[0m')}")
    return "; ".join(dict.fromkeys(" ".join(text.split())[:110] for text in said)) or "nothing"


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stdout


if __name__ == "__main__":
    if sys.argv[1:] == ["--requirements"]:
        print(*(f"{package}=={version}" for package, version, _ in PACKAGES), *THEIR_NEEDS)
    elif sys.argv[1:2] == ["--peer"]:
        print(f"\n{gymnasiums(*sys.argv[2:])}")
    else:
        headings = "Package", "Env", "Errors and warnings", "Notes", "Replays that showed"
        print_row(*headings, "Gymnasium's checker")
        print_row(*["---"] * 6)
        for package, version, target in PACKAGES:
            if any(word in package for word in sys.argv[1:] or [""]):
                peer = run(__file__, "--peer", package, target).splitlines()[-1:]
                name = target.partition(":")[2].rpartition("/")[2]
                print_row(f"{package} {version}", name, *ours(package, target), *peer)
