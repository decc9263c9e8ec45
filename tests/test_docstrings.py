"""What `help()` shows for each public function is complete, and its example runs."""

import doctest
import inspect

import pytest

import tfa_bridge

PUBLIC = {name: getattr(tfa_bridge, name) for name in tfa_bridge.__all__}
for suite in filter(inspect.ismodule, list(PUBLIC.values())):
    PUBLIC |= {f"{suite.__name__}.{name}": getattr(suite, name) for name in suite.__all__}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]
EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_all_its_sections(name):
    function = PUBLIC[name]
    sections = ("Args:", "Returns:", "Raises:") if inspect.signature(function).parameters else ()
    assert [word for word in (*sections, ">>>") if word not in function.__doc__] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    if name.endswith("suite_atari.load"):
        pytest.importorskip("ale_py")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0
