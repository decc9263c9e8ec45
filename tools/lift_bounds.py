"""Tests the releases that setup.cfg's upper bounds keep out, and says which bounds can be raised.

Usage: python tools/lift_bounds.py [PYTEST ARGUMENTS]. It needs `packaging`. It works in a new
virtualenv of the Python that runs it, so run it once for each stack. For each bound that holds a
release back, it runs the README's main job and the tests, by default the quick ones.
"""

import configparser
import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
TOGETHER = ("tensorflow", "tf-keras", "tensorboard")  # their versions must match


def requirements() -> list[Requirement]:
    """Returns what the README's test command installs on this Python."""
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    text = setup["options"]["install_requires"] + setup["options.extras_require"]["test"]
    every = map(Requirement, filter(None, text.splitlines()))
    return [each for each in every if each.marker is None or each.marker.evaluate()]


def lifted(requirement: Requirement) -> str:
    """Returns the requirement without its `<`. A pin, as by `==` or `~=`, is another's choice."""
    kept = ",".join(str(part) for part in requirement.specifier if part.operator != "<")
    return f"{requirement.name}{SpecifierSet(kept)}"


class Trial:
    """A virtualenv with the checkout, in which bounds are lifted in turn."""

    def __init__(self, folder: str, pytest_arguments: list[str]) -> None:
        builder = venv.EnvBuilder(with_pip=True)
        builder.create(folder)
        self._python, self._arguments = builder.ensure_directories(folder).env_exe, pytest_arguments
        self._requirements = requirements()
        self.bounded = {each.name for each in self._requirements if "<" in str(each.specifier)}
        self._pip("install", "--no-deps", "--editable", str(ROOT), "tf-agents==0.19.0")

    def lift(self, names: set[str]) -> list[str]:
        """Upgrades with these bounds lifted, and returns the releases that are past theirs."""
        wanted = [lifted(each) if each.name in names else str(each) for each in self._requirements]
        self._pip("install", "--upgrade", "--no-compile", *wanted)
        listed = json.loads(self._pip("list", "--format=json"))
        versions = {canonicalize_name(each["name"]): each["version"] for each in listed}
        past = (each for each in self._requirements if versions[each.name] not in each.specifier)
        return sorted({f"{each.name} {versions[each.name]}" for each in past})

    def passes(self) -> bool:
        """Whether the main job and the tests pass. Their output goes to the standard error."""
        commands = ["tfa_bridge", "check", "CartPole-v1"], ["pytest", "-q", "-x", *self._arguments]
        runs = (subprocess.run([self._python, "-m", *c], cwd=ROOT, stdout=2) for c in commands)
        return all(run.returncode == 0 for run in runs)

    def _pip(self, *arguments: str) -> str:
        command = [self._python, "-m", "pip", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    """Prints a verdict for each release that a bound keeps out."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(folder, sys.argv[1:] or ["-m", "not slow"])
        held = {release.split()[0] for release in trial.lift(trial.bounded)}
        print(f"Held back: {', '.join(sorted(held)) or 'nothing'}", flush=True)
        for group in sorted({TOGETHER if name in TOGETHER else (name,) for name in held}):
            if not (releases := trial.lift(set(group))):
                print(f"keep   {', '.join(group)}: another bound holds it back")
            elif trial.passes():
                print(f"raise  {', '.join(releases)}: the main job and the tests pass")
            else:
                print(f"keep   {', '.join(releases)}: the main job or a test fails")


if __name__ == "__main__":
    main()
