"""Resolves tfa_bridge with all its extras for each system and Python, without installing it.

Usage: python tools/resolve.py. It needs uv on PATH, and exits with 1 on any fault.
"""

import configparser
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PLATFORMS = {
    "Linux x86": "x86_64-manylinux_2_28",
    "Linux ARM": "aarch64-manylinux_2_28",
    "Windows x86": "x86_64-pc-windows-msvc",
    "Windows ARM": "aarch64-pc-windows-msvc",
    "macOS x86": "x86_64-apple-darwin",
    "macOS ARM": "aarch64-apple-darwin",
}
MACOS = "14.0"
# The Pythons for which TensorFlow has no build. If one gains a build, this script says so.
NO_TENSORFLOW = {
    "Windows ARM": ("3.10", "3.11", "3.12", "3.13", "3.14"),
    "macOS x86": ("3.13", "3.14"),
}
# Every other package must have a wheel, since a user may have no compiler.
PURE_PYTHON_SOURCES = ("gym",)

SETUP = configparser.ConfigParser(interpolation=None)
SETUP.read(Path(__file__).parents[1] / "setup.cfg", encoding="utf-8")
PYTHONS = [
    line.split()[-1] for line in SETUP["metadata"]["classifiers"].splitlines() if ":: 3." in line
]
EVERYTHING = "\n".join(
    [SETUP["options"]["install_requires"], *SETUP["options.extras_require"].values()]
)


def resolve(requirements: str, system: str, python: str, *flags: str) -> tuple[dict[str, str], str]:
    """Returns the version of each package that uv picks, and its error if it finds none."""
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", *flags]
    command += ["--python-platform", PLATFORMS[system], "--python-version", python]
    command += ["--only-binary=:all:", *(f"--no-binary={name}" for name in PURE_PYTHON_SOURCES)]
    environment = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": MACOS}
    result = subprocess.run(
        command, input=requirements, env=environment, capture_output=True, text=True
    )
    pins = (line.split("==") for line in result.stdout.splitlines() if "==" in line)
    return dict(pins), result.stderr if result.returncode else ""


def release(version: str) -> tuple[int, ...]:
    """Returns the major and the minor version."""
    return tuple(map(int, version.split(".")[:2]))


def check(system: str, python: str) -> tuple[bool, str]:
    """Returns whether a case is as expected, and what was found."""
    if python in NO_TENSORFLOW.get(system, ()):
        versions, error = resolve("tensorflow", system, python, "--no-deps")
        if versions:
            return False, "TensorFlow now has a build. Update NO_TENSORFLOW and docs/install.md."
        return (True, "no TensorFlow") if "No solution found" in error else (False, error)
    versions, error = resolve(EVERYTHING, system, python)
    if error:
        return False, error
    names = ("tensorflow", "tf-keras", "tensorflow-probability", "numpy")
    found = ", ".join(f"{name} {versions[name]}" for name in names if name in versions)
    tensorflow = release(versions["tensorflow"])
    # Probability declares no TensorFlow version, and refuses an old one only when it is imported.
    if (release(versions["tensorflow-probability"]) >= (0, 25)) != (tensorflow >= (2, 18)):
        return False, f"TensorFlow Probability does not fit TensorFlow: {found}"
    if release(versions.get("tf-keras", versions["tensorflow"])) != tensorflow:
        return False, f"tf-keras does not fit TensorFlow: {found}"
    # onnx 1.19.0 takes any ml-dtypes, and fails on an old one only when it is imported.
    if release(versions["onnx"]) >= (1, 19) and release(versions["ml-dtypes"]) < (0, 5):
        return False, f"onnx {versions['onnx']} does not fit ml-dtypes {versions['ml-dtypes']}"
    return True, found


def main() -> int:
    """Prints a line for each case, and returns the exit status."""
    cases = list(itertools.product(PLATFORMS, PYTHONS))
    with ThreadPoolExecutor(8) as pool:  # most of the time goes in waiting for the index
        results = list(pool.map(lambda case: check(*case), cases))
    for (system, python), (is_right, text) in zip(cases, results, strict=True):
        print(f"{'ok' if is_right else 'FAILED':<7}{system:<12} {python}  {text}")
    return int(not all(is_right for is_right, _ in results))


if __name__ == "__main__":
    sys.exit(main())
