import re

import gymnasium
import pytest

from checking import check, line_of, quick
from support import faulty
from support.envs import Scripted
from support.processes import TESTS


def test_a_message_gives_the_path_index_expected_and_found():
    (finding,) = quick(faulty.LeavesBoundsWhenHeld, steps=2000).findings
    assert (finding.path, finding.step) == ("observation", 101)
    assert finding.message == "expected a value in [-100.0, 100.0], found -101.0 at index [0]"
    assert "MultiBinary(2)" in quick(faulty.MaskDeclaredAsDiscrete).findings[0].hint
    assert "np.random" in quick(faulty.UsesTheGlobalGenerator).findings[0].message


def test_what_could_not_run_is_listed_with_the_reason():
    raw = Scripted(terminated=False)
    coverage = quick(raw).coverage
    assert "two instances" in coverage.skipped["state-shared"]
    assert "no episode end" in coverage.skipped["last-step"]
    assert "state-shared" not in coverage.checks and "obs-bounds" in coverage.checks
    assert (coverage.steps >= 600, coverage.episodes, raw.closed) == (True, 0, False)
    limited = quick(gymnasium.wrappers.TimeLimit(faulty.Endless(), 10**6))
    assert limited.findings == [] and "past the budget" in limited.coverage.skipped["never-ends"]
    assert "last-step" in limited.coverage.skipped
    assert "last-step" not in str(limited) + limited._repr_html_()
    assert "full-budget" in check(faulty.Walk, max_seconds=1e-9).coverage.skipped


def test_raise_for_errors_reads_like_the_report():
    report = quick(faulty.NanReward)
    with pytest.raises(AssertionError) as caught:
        report.raise_for_errors()
    assert str(caught.value) == str(report) and "error reward-invalid at reward" in str(report)
    warned = quick(faulty.Float64)
    warned.raise_for_errors()
    with pytest.raises(AssertionError, match="FAILED"):
        warned.raise_for_errors(strict=True)
    assert quick(faulty.NanReward, ignore="reward-invalid").ok


def test_html_shows_seen_ranges_and_keeps_the_users_text_as_text():
    html = quick(faulty.Nasty)._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html and "\x1b" not in html
    html = quick(faulty.LeavesBoundsWhenHeld, steps=2000)._repr_html_()
    assert re.search(r"\[-100, 100\]</td><td[^>]*><span[^>]*>\[-150, 150\]", html)


def test_a_crash_has_its_file_and_line(monkeypatch, tmp_path):
    monkeypatch.chdir(TESTS)
    (finding,) = quick(faulty.CrashesFarRight).findings
    assert finding.file == "support/faulty.py" and line_of(finding).startswith("self.tile =")
    monkeypatch.chdir(tmp_path)
    assert quick(faulty.CrashesFarRight).findings[0].file == faulty.__file__


def test_a_render_that_raises_has_its_line():
    class Blind(faulty.Drawn):
        def render(self):
            raise KeyError("sprite")

    (finding,) = quick(Blind).findings
    assert (finding.code, line_of(finding)) == ("render-invalid", 'raise KeyError("sprite")')


def test_a_wrong_value_has_no_file_or_line():
    (finding,) = quick(faulty.NanReward).findings
    assert (finding.file, finding.line) == (None, None)
