import re
import threading

import pytest

from checking import check, line_of
from support import faulty
from support.processes import run_code


@pytest.mark.slow
def test_a_hang_is_found_from_another_thread_too():
    reports = []
    thread = threading.Thread(target=lambda: reports.append(check(faulty.Hangs, step_timeout=1)))
    thread.start()
    thread.join()
    assert line_of(reports[0].findings[0]) in ("time.sleep(0.01)", "while self.t == 30:", "try:")
    assert re.search(r"within 1 s, at .*faulty.py:\d+ in move", reports[0].findings[0].message)


@pytest.mark.slow
def test_without_tf_tensorflow_is_never_imported():
    code = """
        import sys, tfa_bridge
        assert tfa_bridge.check_env("CartPole-v1", tf=False, steps=200).ok
        print([name for name in ("tensorflow", "tf_agents", "gym") if name in sys.modules])
    """
    assert run_code(code) == "[]"
