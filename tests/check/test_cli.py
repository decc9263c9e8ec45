import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tfa_bridge._cli import main

from support.processes import TESTS, clean_environment, run_python

pytestmark = pytest.mark.slow


def command(*arguments, **options):
    return run_python("-m", "tfa_bridge", *arguments, **options)


def check(*arguments, **options):
    return command("check", "--no-tf", "--steps=400", "--max-seconds=600", *arguments, **options)


def faulty(*names):
    return [f"support.faulty:{name}" for name in names]


def test_the_main_job_prints_the_specs_and_no_start_up_noise():
    result = command("check", "CartPole-v1", "--max-seconds=600", "--steps=2000")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("CartPole-v1: OK, no findings")
    assert "observation  (4,)   float32  [-4.8, 4.8]" in result.stdout
    assert "tf-failure" not in result.stdout and "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (faulty("NanReward"), 1, "error reward-invalid"),
        (faulty("Float64"), 0, "warning obs-dtype"),
        ([*faulty("Float64"), "--strict"], 1, "FAILED"),
        ([*faulty("Float64"), "--strict", "--ignore", "obs-dtype"], 0, "obs-dtype: ignored"),
        (
            ["FrozenLake-v1", "-e", "map_name=8x8", "-e", "is_slippery=false", "--seed=2"],
            0,
            "[0, 63]",
        ),
        (["CartPol-v1"], 2, "Near matches: CartPole-v1"),
        (faulty("Wlak"), 2, "has no 'Wlak'"),
        (["no_such_file.py:Env"], 2, "no such file"),
        (["CartPole-v1", "-e", "size=3"], 2, "size"),
        (["CartPole-v1", "-e", "size"], 2, "NAME=VALUE"),
        (["CartPole-v1", "--ignore", "nonsense"], 2, "no such code"),
        (["CartPole-v1", "--steps=0"], 2, "steps: expected"),
    ],
)
def test_exit_status(arguments, status, text, capsys):
    assert main(["check", "--no-tf", "--steps=200", *arguments]) == status
    printed = capsys.readouterr()
    assert text in (printed.err if status == 2 else printed.out)
    assert "Traceback" not in printed.err


def test_targets_in_the_current_folder_and_a_reproducer_that_runs_there(tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "helper.py").write_text("from support.faulty import CrashesFarRight as Base")
    (tmp_path / "pack" / "env.py").write_text(
        "import gymnasium\nfrom helper import Base\nclass Mine(Base): pass\n"
        "gymnasium.register('Mine-v0', Mine)\n"
        "def make_batch(): return gymnasium.vector.SyncVectorEnv([Mine] * 2)"
    )
    (tmp_path / "broken.py").write_text("1 / 0")
    targets = ["pack/env.py:Mine", "pack.env:Mine", "pack.env:Mine-v0", "pack.env:make_batch"]
    result = check(*targets, "broken.py:Env", "--format=json", cwd=tmp_path)
    *reports, broken = json.loads(result.stdout)["reports"]
    assert result.returncode == 2 and "ZeroDivisionError" in broken["load_error"]
    for report in reports:
        (finding,) = report["findings"]
        assert "IndexError" in run_python("-c", finding["reproducer"]["code"], cwd=tmp_path).stderr


def test_envs_that_take_their_process_with_them_are_reported_and_the_rest_still_run():
    targets = faulty("Segfaults", "Exits", "HangsHoldingTheInterpreter", "Chatty")
    result = check(*targets, "--step-timeout=1", "--format=json")
    document = json.loads(result.stdout)
    assert (result.returncode, result.stderr, document["schema_version"]) == (1, "", 1)
    segfault, exits, hangs, chatty = (report["findings"] for report in document["reports"])
    assert [f["code"] for f in segfault] == ["crash", "obs-dtype"]
    assert "SIGSEGV" in segfault[0]["message"] and "ctypes.string_at(0)" in segfault[0]["message"]
    assert segfault[0]["step"] == len(segfault[0]["reproducer"]["actions"]) == 4
    assert "exit code 0" in exits[0]["message"] and "out of cheese" in exits[0]["message"]
    assert hangs[0]["code"] == "hang" and "sum(range" in hangs[0]["message"]
    lines = (TESTS / "support" / "faulty.py").read_text().splitlines()
    for finding, text in ((segfault[0], "ctypes.string_at(0)"), (hangs[0], "sum(range")):
        assert finding["file"].endswith("faulty.py") and text in lines[finding["line"] - 1]
    assert (chatty[0]["file"], chatty[0]["line"]) == (None, None)
    assert [f["code"] for f in chatty] == ["obs-dtype"]


def test_junit_goes_to_a_file_and_text_to_the_terminal(tmp_path):
    path = tmp_path / "out" / "report.xml"
    result = check(*faulty("Nasty", "Float64", "Missing"), "--format=junit", "-o", path)
    root = ElementTree.parse(path).getroot()
    assert (root.get("failures"), root.get("errors"), len(root)) == ("1", "1", 3)
    assert '<script>&"]]>\\x1b[2J' in root.find(".//failure").get("message")
    assert "error crash at step" in result.stdout and "\x1b" not in result.stdout
    assert "##[" not in result.stdout
    assert not any(line.strip().startswith("::") for line in result.stdout.splitlines())


def test_github_annotations_point_at_the_line_and_cannot_be_forged():
    result = check("support/faulty.py:Nasty", *faulty("Chatty"), "--format=github", cwd=TESTS)
    error, _, warning, _ = result.stdout.splitlines()
    assert error.startswith("::error file=support/faulty.py,line=")
    assert "title=support/faulty.py%3ANasty%3A crash::" in error
    assert "100%25" in error and "%0A" in error and "##[" not in error
    assert warning.startswith("::warning title=") and ",file=support/faulty.py::" in warning


def test_an_annotation_takes_its_place_from_the_finding_and_not_from_the_message(tmp_path):
    (tmp_path / "my env.py").write_text(
        "from support.faulty import Walk\nclass Mine(Walk):\n    def move(self, action):\n"
        "        raise ValueError('failed, at other.py:9 in move')"
    )
    (tmp_path / "other.py").touch()
    result = check("my env.py:Mine", "--format=github", cwd=tmp_path)
    assert result.stdout.startswith("::error file=my env.py,line=4,")


def test_the_progress_bar_shows_on_a_terminal():
    reader, terminal = pty.openpty()
    arguments = [
        sys.executable,
        "-m",
        "tfa_bridge",
        "check",
        "CartPole-v1",
        "--no-tf",
        "--steps=600",
    ]
    subprocess.run(
        arguments, env=clean_environment(), stdout=subprocess.DEVNULL, stderr=terminal, check=True
    )
    shown = os.read(reader, 65536).decode()
    os.close(reader)
    os.close(terminal)
    assert "\r[######" in shown and shown.endswith("\r\x1b[K")
