import os
import time

from greenroom.workers.device_sharing import YieldSignal


def test_the_chat_signal_expires_and_a_pause_lasts_until_it_is_cleared(tmp_path):
    chat, pause = YieldSignal.for_chat(tmp_path), YieldSignal(tmp_path / "scratch" / "job.paused")
    assert not chat.is_set() and not pause.is_set()
    for signal in (chat, pause):
        signal.set()
        assert signal.is_set()
        os.utime(signal.path, (time.time() - 3600,) * 2)
    assert not chat.is_set() and pause.is_set()
    pause.clear()
    assert not pause.is_set()
