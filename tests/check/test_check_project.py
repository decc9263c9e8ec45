"""The command in a project's CI: its settings, its tests, and how it ends."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tfa_bridge._cli import main
from tfa_bridge._cli.check_plan import FLAGS, Project
from tfa_bridge._cli.flags import add_flags, read_flags
from tfa_bridge._cli.project import find_table

from support.processes import clean_environment, is_running, run_python

CHECK = ["-m", "tfa_bridge", "check", "--no-tf", "--steps=300"]
ROOMS = """
import gymnasium
from support import faulty

class Room(faulty.Walk):
    def __init__(self, broken=False):
        super().__init__()
        self.reward = lambda: float("nan" if broken else self.x)

gymnasium.register("Room-v0", Room)
gymnasium.register("Room-v1", Room, kwargs={"broken": True})
"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rooms.py").write_text(ROOMS)


def settings(text):
    Path("pyproject.toml").write_text(f"[tool.tfa-bridge]\n{text}")


def check(*arguments, **options):
    return run_python(*CHECK, *arguments, **options)


def reports(*arguments, **options):
    return json.loads(check(*arguments, "--format=json", **options).stdout)["reports"]


def test_flags_win_over_a_targets_settings_and_those_over_the_projects():
    settings("""
        seed = 1
        steps = 10
        no-tf = true
        strict = true
        output = "out/report.xml"
        ignore = ["scale", "no-signal"]
        env-arg = { size = 1, lit = true }
        targets = [
            "a",
            { target = "b", seed = 2, steps = 20, ignore = "crash:step", env-arg.size = 2 },
        ]
    """)
    Path("below").mkdir()
    flags = {"steps": 30, "env_kwargs": {"lit": False}, "fail_on": {"scale"}}
    project = Project(find_table(Path.cwd() / "below"))
    a, b = (job.settings for job in project.listed_jobs(flags))
    assert (a.seed, b.seed, a.steps, b.steps, b.tf) == (1, 2, 30, 30, False)
    assert (a.env_kwargs, b.env_kwargs) == ({"size": 1, "lit": False}, {"size": 2, "lit": False})
    assert (a.ignore, b.ignore) == ({"no-signal"}, {"no-signal", "crash:step"})
    assert project.common["output"] == Path.cwd() / "out" / "report.xml"


def test_settings_as_windows_saves_them():
    Path("pyproject.toml").write_bytes(b'\xef\xbb\xbf[tool.tfa-bridge]\r\ntargets = ["a"]\r\n')
    assert Project(find_table(Path.cwd())).listed == [("a", {})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('targets = ["a"]\nstep_timeout = 3', "Did you mean 'step-timeout'?"),
        ('targets = [{ target = "a", ignor = [] }]', "target 1: unknown key 'ignor'. Did you mean"),
        ('targets = [{ target = "a", strict = true }]', "are for all targets"),
        ('targets = ["a"]\nstrict = "false"', "strict: expected true or false"),
        ('targets = ["a"]\nsteps = true', "steps: expected a whole number"),
        ('targets = ["a"]\nformat = "juint"', "Did you mean 'junit'?"),
        ('targets = ["a"]\nignore = ["obs-bound:x"]', "Did you mean 'obs-bounds'?"),
        ('targets = ["a"]\njobs = 0', "jobs: expected"),
        ("targets = [{ seed = 1 }]", "expected a name"),
        ('targets = ["a"]\ntf = false', "unknown key 'tf'. Did you mean 'no-tf'?"),
        ('targets = ["a"]\nenv-arg = { lit = "false" }', "lit is a string, and so true"),
        ("targets = [", "pyproject.toml: "),
        ("", "has no targets"),
    ],
)
def test_a_wrong_setting_is_named(text, message, capsys):
    settings(text)
    assert main(["check"]) == 2 and message in capsys.readouterr().err


@pytest.mark.slow
def test_a_project_with_patterns_side_by_side():
    settings("""
        jobs = 2
        ignore = ["reward-invalid:reward", "crash:step"]
        targets = ["rooms:*", { target = "rooms.py:Room", ignore = ["hang"] }]
    """)
    Path("below").mkdir()
    first, second, last = reports(cwd="below")
    assert [first["target"], second["target"]] == ["rooms:Room-v0", "rooms:Room-v1"]
    assert first["ok"] and second["ok"]
    assert "no registered id matches" in reports("rooms:Hall-*")[0]["load_error"]
    assert (first["unused_ignores"], last["unused_ignores"]) == (
        ["crash:step"],
        ["crash:step", "hang"],
    )


@pytest.mark.slow
def test_fail_on_makes_a_note_fail_in_junit_that_jenkins_takes():
    result = check(
        "support.unlearnable:ChannelsFirst", "--fail-on=obs-channels-first", "--format=junit"
    )
    root = ElementTree.fromstring(result.stdout.encode())
    assert (result.returncode, root.get("failures")) == (1, "1")
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}


@pytest.mark.parametrize(
    ("text", "value"),
    [("FALSE", False), ("null", None), ("None", None), ("'off'", "off"), ("8x8", "8x8"), ("2", 2)],
)
def test_an_env_argument_is_a_literal_or_else_a_string(text, value):
    parser = argparse.ArgumentParser()
    add_flags(parser, FLAGS)
    flags = read_flags(parser.parse_args(["-e", f"a={text}", "--steps=2e3", "-o", "7"]), FLAGS)
    assert flags == {"env_kwargs": {"a": value}, "steps": 2000, "output": Path("7")}


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize("word", ["off", "No", "none"])
def test_a_word_that_may_mean_false_is_refused(command, word, capsys):
    assert main([command, "rooms:Room", "--steps=1", "--env-arg", f"broken={word}"]) == 2
    assert "would count as true. Write broken=false" in capsys.readouterr().err


@pytest.mark.slow
def test_written_tests_fail_under_pytest_until_the_envs_are_mended():
    Path("envs").mkdir()
    Path("envs/__init__.py").write_text("import not_installed_here")
    Path("envs/env.py").write_text("from sibling import *")
    sibling = Path("envs/sibling.py")
    sibling.write_text("from support.faulty import NanReward as A, Segfaults as B, Exits as C")
    found = reports(*(f"envs/env.py:{name}" for name in "ABC"), "-j2", "--write-tests=made")
    assert [r["findings"][0]["reproducer"]["reproduced"] for r in found] == [True, None, None]
    pytest_there = "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "made"
    assert "\n4 failed in" in run_python(*pytest_there).stdout
    sibling.write_text("from support.faulty import Walk\nA = B = C = Walk")
    assert "\n4 passed in" in run_python(*pytest_there).stdout


@pytest.mark.slow
def test_the_test_of_a_hang_gives_up_until_it_is_mended():
    Path("slow.py").write_text("from support.faulty import Hangs as Env")
    reproducer = reports("slow.py:Env", "--step-timeout=0.5")[0]["findings"][0]["reproducer"]
    assert "timeout=15.5" in reproducer["test"]
    impatient = reproducer["test"].replace("timeout=15.5", "timeout=1")
    assert "TimeoutExpired" in run_python("-c", f"{impatient}\ntest_hang()").stderr
    Path("slow.py").write_text("from support.faulty import Walk as Env")
    assert run_python("-c", f"{reproducer['test']}\ntest_hang()").returncode == 0


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_cancelled_job_leaves_no_process_or_folder(number):
    Path("stuck.py").write_text(
        "import os\nfrom support.faulty import Walk\nclass Env(Walk):\n"
        "    def move(self, action): open(f'{os.getpid()}.pid', 'w'); sum(range(10**11))"
    )
    (scratch := Path("scratch")).mkdir()
    environment = clean_environment(TMPDIR=str(scratch.resolve()))
    arguments = [sys.executable, *CHECK, "-j2", *["stuck.py:Env"] * 3]
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE) as command:
        wait_until(lambda: len(list(Path().glob("*.pid"))) == 2)
        command.send_signal(number)
        assert command.stderr.read() == b"" and command.wait() in (128 + number, -signal.SIGKILL)
    wait_until(lambda: not any(is_running(file.stem) for file in Path().glob("*.pid")))
    wait_until(lambda: not list(scratch.iterdir()))


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it stands for a full disk")
def test_output_that_cannot_be_written_is_no_finding(tmp_path):
    def run(*arguments, stdout):
        command = [sys.executable, *CHECK, "rooms:Room-v1", *arguments]
        done = subprocess.run(
            command, env=clean_environment(), stdout=stdout, stderr=subprocess.PIPE
        )
        assert b"Traceback" not in done.stderr and b"Exception" not in done.stderr
        return done.returncode

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        assert run(stdout=closed) == 141
        assert run("-o", tmp_path / "report.txt", stdout=closed) == 141
        assert "Room-v1" in (tmp_path / "report.txt").read_text()
        assert (
            run("--format=json", stdout=full)
            == run("-o", full.name, stdout=subprocess.DEVNULL)
            == 2
        )


def jobs_for(*targets, **flags):
    project = Project(find_table(Path.cwd()))
    return [job for target in targets for job in project.named_jobs(target, flags)]


@pytest.mark.parametrize(
    "spelling", ["envs/room.py:Room", "./envs/../envs/room.py:Room", "envs.room:Room", "room:Room"]
)
def test_a_named_target_keeps_its_settings_however_it_is_spelt(spelling):
    settings("""
        steps = 7
        env-arg = { lit = true }
        targets = [
            { target = "envs/room.py:Room", env-arg = { size = 1 } },
            { target = "envs.room:Room", env-arg = { size = 2 } },
            { target = "other/hall.py:Room", env-arg = { size = 3 } },
        ]
    """)
    found = [
        (job.target, job.settings.steps, job.settings.env_kwargs) for job in jobs_for(spelling)
    ]
    assert found == [(spelling, 7, {"lit": True, "size": size}) for size in (1, 2)]


def test_the_table_for_training_is_left_to_its_command():
    settings("seed = 2\n[tool.tfa-bridge.train]\nseed = 3")
    assert jobs_for("CartPole-v1")[0].settings.seed == 2


def test_a_target_that_is_not_listed_gets_no_other_envs_arguments(monkeypatch):
    settings('seed = 4\nenv-arg = { size = 1 }\ntargets = [{ target = "r:Room-*", steps = 9 }]')
    Path("below").mkdir()
    Path("below/pyproject.toml").write_text("[tool.other]")
    monkeypatch.chdir("below")
    listed, other = (job.settings for job in jobs_for("r:Room-v1", "CartPole-v1"))
    assert (listed.seed, listed.steps, listed.env_kwargs) == (4, 9, {"size": 1})
    assert (other.seed, other.steps, other.env_kwargs) == (4, 20_000, {})


@pytest.mark.slow
def test_settings_hold_for_named_targets_in_a_subfolders_project(tmp_path):
    settings("""
        ignore = ["hang"]
        output = "~/out/report.txt"
        format = "github"
        targets = [{ target = "rooms:Room-v0", env-arg = { broken = true } }]
    """)
    Path("bad.py").write_text(
        "from rooms import Room\nclass Bad(Room):\n    move = lambda *_: 1 / 0"
    )
    variables = {"HOME": str(tmp_path), "GITHUB_WORKSPACE": str(tmp_path.parent)}
    command = [sys.executable, *CHECK, "rooms:Room-*0", "~/bad.py:Bad"]
    done = subprocess.run(
        command, env=clean_environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == 1 and "reward-invalid" in done.stdout and not Path("~").exists()
    assert "pyproject.toml" in done.stderr and "matched nothing" not in done.stdout
    assert f"::error file={tmp_path.name}/bad.py,line=3," in Path("out/report.txt").read_text()


def test_a_temporary_file_that_cannot_be_deleted_costs_no_report(monkeypatch, capsys):
    unlink = os.unlink

    def held_open(path, **keywords):  # as Windows answers while another process has the file
        if os.path.basename(path).startswith("tfa_bridge_"):
            raise PermissionError(13, "The process cannot access the file", path)
        unlink(path, **keywords)

    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    with monkeypatch.context() as patched:
        patched.setattr(os, "unlink", held_open)
        assert main(["check", "CartPole-v1", "--no-tf", "--steps=20"]) == 0
    assert "CartPole-v1: OK" in capsys.readouterr().out


@pytest.mark.slow
def test_tests_that_are_written_from_a_subfolder_run_there():
    settings('targets = ["sub/env.py:A", "sub/env.py:B"]')
    Path("sub").mkdir()
    Path("sub/env.py").write_text("from support.faulty import NanReward as A, Segfaults as B")
    check("-j2", "--write-tests=made", cwd="sub")
    pytest_there = "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "made"
    assert "\n3 failed in" in run_python(*pytest_there, cwd="sub").stdout
    Path("sub/env.py").write_text("from support.faulty import Walk\nA = B = Walk")
    assert "\n3 passed in" in run_python(*pytest_there, cwd="sub").stdout
