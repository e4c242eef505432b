"""The profile stage, on a tiny model."""

import threading

import pytest

from greenroom.v1.submission_pb2 import Stage
from tests.support.mesh import HELLO, UNQUANTIZED, eventually, stages

pytestmark = pytest.mark.slow


def test_the_curve_is_measured_in_the_background_yields_to_chat_and_outlives_a_restart(new_home, tiny):
    home = new_home(background_stages="profile", profile_max_clients=3)
    with home.client() as client:
        record, quiet = client.submit(tiny, UNQUANTIZED), threading.Event()
        name = record.submission_id
        assert record.status == record.STATUS_DEPLOYED and not record.latencies

        def chat():
            while not quiet.wait(0.1):
                client.chat(name, HELLO)

        (chatter := threading.Thread(target=chat)).start()
        try:
            eventually(lambda: "needed for chat" in stages(client.get(name))["profile"].progress.activity)
            quiet.wait(3)
            assert not client.get(name).latencies
        finally:
            quiet.set()
            chatter.join()
    home.run("down")

    shown = home.json("show", "--wait")
    assert (shown["status"], shown["stages"][-1]["status"], shown["gpu_counts"]) == ("deployed", "done", {})
    assert [(p["batch_size"], p["requests"], p["errors"]) for p in shown["latencies"]] == [
        (1, 5, 0),
        (2, 6, 0),
        (3, 9, 0),
    ]
    for point in shown["latencies"]:
        assert 0 < point["first_token_mean"] < point["latency_mean"] and point["latency_p50"] <= point["latency_p90"]
    assert shown["throughput_3p7s"] is None  # so small a model stays within the budget
    assert home.json("profile")["latencies"] == shown["latencies"]
    assert "does not cross" in home.run("profile").stdout

    with home.client() as client:
        client.chat(name, HELLO)
        assert not client.profile(name, wait=False).latencies
        stopped = stages(client.deactivate(name))["profile"]
        assert (stopped.status, stopped.error) == (Stage.STATUS_FAILED, "deactivated")
        eventually(lambda: not client.status().leases)
        assert stages(client.get(name))["profile"] == stopped
