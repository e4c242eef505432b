import sys

import pytest

from greenroom.core.errors import WrongState
from greenroom.core.settings import Settings
from greenroom.predictor.external_process import ExternalProcess
from greenroom.workers import processes


@pytest.mark.parametrize(
    ("script", "seconds", "message"),
    [
        ("raise SystemExit('no such model')", 60, "fake exited: no such model"),
        ("import time; time.sleep(3)", 0.3, r"fake was not ready in 0\.3 s"),
    ],
)
def test_a_server_that_does_not_start_fails_with_the_reason(script, seconds, message, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "kill_children", lambda: None)  # it would kill other tests' servers too
    server = {"command": [sys.executable, "-c", script], "start_seconds": seconds}
    with pytest.raises(WrongState, match=message):
        ExternalProcess("fake", tmp_path, Settings(home=tmp_path, engines={"fake": server}))
