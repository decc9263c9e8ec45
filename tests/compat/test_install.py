"""What happens around the import: Keras, a missing TF-Agents, and the doctor."""

import ast
import configparser
import re
import sys
import textwrap
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tfa_bridge
from tfa_bridge._install import doctor

from support.processes import run_code, run_python

pytestmark = pytest.mark.slow

HAS_KERAS_3 = int(metadata.version("keras").partition(".")[0]) >= 3


def test_importing_loads_no_tensorflow():
    code = """
        import sys
        from tfa_bridge import check_env, load, load_batch, patch, register_space, wrap_env
        print([name for name in ("tensorflow", "tf_agents", "gym") if name in sys.modules])
    """
    assert run_code(code) == "[]"


@pytest.mark.parametrize("order", ["tfa_bridge, tf_agents", "tf_agents, tfa_bridge"])
def test_the_repairs_and_nothing_else_are_in_force_after_both_imports(order):
    code = f"""
        import {order}
        from tfa_bridge._patches import repairs, state
        needed = [row for row in repairs.REPAIRS if row.after == "tf_agents" and row.is_needed()]
        print(sorted({{(row.option, row in state._applied) for row in needed}}))
    """
    found = run_python(
        "-c", textwrap.dedent(code), TF_USE_LEGACY_KERAS=str(int(HAS_KERAS_3))
    ).stdout
    applied = dict(pairs := ast.literal_eval(found))
    assert len(pairs) == len(applied)
    assert {option for option in applied if applied[option]} == {"repairs", "truncation"}


def test_every_public_name_exists_and_nothing_else_looks_public():
    assert all(getattr(tfa_bridge, name) for name in tfa_bridge.__all__)
    visible = {name for name in vars(tfa_bridge) if not name.startswith("_")}
    assert visible - {"annotations"} == set(tfa_bridge.__all__)


def test_tensorflow_gets_keras_2():
    code = "import tfa_bridge, tensorflow as tf; print(tf.keras.Model.__module__)"
    assert run_code(code).startswith("tf_keras" if HAS_KERAS_3 else "keras.src.engine")


@pytest.fixture
def without_tf_agents(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tf_agents'] = None")
    return [tmp_path]


def test_a_missing_tf_agents_gives_the_exact_command(without_tf_agents):
    cure = (
        "pip install --no-deps tf-agents==0.19.0"
        if sys.version_info >= (3, 12)
        else "pip install tf-agents==0.19.0"
    )
    result = run_python("-m", "tfa_bridge", "check", "CartPole-v1", paths=without_tf_agents)
    assert result.returncode == 2 and cure in result.stderr and "Traceback" not in result.stderr
    result = run_python("-m", "tfa_bridge", "doctor", paths=without_tf_agents)
    assert result.returncode == 1 and cure in result.stdout
    result = run_python(
        "-c", "import tfa_bridge; tfa_bridge.load('CartPole-v1')", paths=without_tf_agents
    )
    assert f"ImportError: tf-agents is not installed. Run: {cure}" in result.stderr


def test_the_doctor_on_a_sound_install():
    result = run_python("-m", "tfa_bridge", "doctor")
    assert (result.returncode, result.stderr) == (0, "")
    assert metadata.version("tensorflow") in result.stdout and "is ready to use" in result.stdout


@pytest.mark.parametrize(("probability", "is_refused"), [((0, 24), False), ((0, 25), True)])
def test_the_doctor_on_an_intel_macs_versions(probability, is_refused, monkeypatch):
    versions = {"tensorflow": (2, 16), "numpy": (1, 26), "tensorflow-probability": probability}
    monkeypatch.setattr(doctor, "release", lambda name: versions.get(name, ()))
    fixes = [text.partition("Run: ")[2] for fatal, text in doctor.known_conflicts() if fatal]
    assert ('pip install "tensorflow-probability~=0.24.0"' in fixes) == is_refused


def test_the_doctor_names_a_version_outside_the_bounds_and_the_command(tmp_path):
    for name in ("numpy", "gymnasium"):
        (folder := tmp_path / f"{name}-9.1.0.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 9.1.0\n")
    (tmp_path / "tensorflow.py").write_text("raise ImportError('NumPy is too new')")
    result = run_python("-m", "tfa_bridge", "doctor", paths=[tmp_path])
    (line,) = (line for line in result.stdout.splitlines() if "outside its bounds" in line)
    assert "gymnasium 9.1.0, numpy 9.1.0" in line
    assert re.search(r'Run: pip install "gymnasium<1\.\d+,>=1\.1" "numpy<2', line)
    assert result.returncode == 1 and "too new. Apply the fixes above" in result.stdout


def test_every_dependency_has_an_upper_bound():
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(Path(__file__).parents[2] / "setup.cfg", encoding="utf-8")
    every = map(Requirement, setup["options"]["install_requires"].strip().splitlines())
    assert [each.name for each in every if "9999" in each.specifier] == ["packaging"]


def test_the_doctor_works_when_tensorflow_cannot_be_imported(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('libcuda is missing')")
    wrong = {"TF_USE_LEGACY_KERAS": "0" if HAS_KERAS_3 else "1"}
    result = run_python("-m", "tfa_bridge", "doctor", paths=[tmp_path], **wrong)
    assert (result.returncode, result.stderr) == (1, "")
    assert "libcuda is missing" in result.stdout
    assert (
        "export TF_USE_LEGACY_KERAS=1" if HAS_KERAS_3 else "unset TF_USE_LEGACY_KERAS"
    ) in result.stdout
