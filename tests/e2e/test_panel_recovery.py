"""A panel whose workers are killed, paused and added."""

import contextlib
import random
import re
import time

import psutil
import pytest

from tests.support.mesh import eventually
from tests.support.panels import panel_spec

KILLS = 22


def outcome(client, panel):
    for done in (done for chain in panel.chains for done in chain.rounds):
        done.ClearField("seconds")
    jobs = [client.job(chain.job_id) for chain in panel.chains]
    return [(job.artifact.digest, job.adapter.digest) for job in jobs], [[*chain.rounds] for chain in panel.chains]


def adapters(home):
    """The digests of the adapters of every round."""
    return {path.parent.name for path in home.path.glob("store/artifacts/*/adapter_model.safetensors")}


@pytest.mark.long
def test_22_kills_a_pause_and_two_late_workers_change_no_weight_and_repeat_no_round(new_home, tiny):
    spec, draw = panel_spec(tiny, chains=["ks", "nbs", "simpo", "htmnpo_brevity"], rounds=7), random.Random(0)
    undisturbed = new_home(threads=1)
    with undisturbed.client() as client:
        expected = outcome(client, client.run_panel(spec))

    home = new_home(local_worker=False, job_lease_seconds=4, threads=1)
    with home.client() as client, contextlib.ExitStack() as stack:
        services = {f"GREENROOM_{s.name.upper()}_ADDRESS": s.address for s in client.status().services}
        shared = {key: services[key] for key in ("GREENROOM_TRAINER_ADDRESS", "GREENROOM_SCORER_ADDRESS")}

        def join():  # with a budget of its own, as on another machine
            other = new_home(store=str(home.path / "store"), threads=1, **shared)
            stack.callback((process := stack.enter_context(other.spawn("worker", "--device", "cpu"))).kill)
            return psutil.Process(process.pid)

        def log():
            return [event for update in client.watch_panel(panel_id, once=True) for event in update.events]

        def in_mid_round(worker):
            """Waits until the worker's next claim has stored a phase before the last round. Returns its processes."""

            def has_stored():
                lines = log()
                claims = [at for at, line in enumerate(lines) if line.message.endswith(f"/{worker.pid}")]
                if not claims or (claim := claims[-1]) in disturbed:
                    return False
                messages = [line.message for line in lines[claim:] if line.stage == lines[claim].stage]
                if is_ready := any(re.match("round [1-6]: stored", text) for text in messages):
                    disturbed.add(claim)
                return is_ready

            eventually(has_stored, 120)
            time.sleep(draw.uniform(0, 0.05))
            return worker.children()

        panel_id, worker, disturbed = client.run_panel(spec, wait=False).panel_id, join(), set()
        for number in range(KILLS):
            for process in in_mid_round(worker) + [worker] * (number % 4 == 3):
                process.kill()
            worker = join() if number % 4 == 3 else worker
        for process in (frozen := [worker, *in_mid_round(worker)]):
            process.suspend()
        join(), join()
        eventually(lambda: any(f"/{worker.pid} was silent" in line.message for line in log()))
        in_mid_round_of_another = len(log())
        eventually(lambda: any("stored" in line.message for line in log()[in_mid_round_of_another:]), 120)
        for process in frozen:
            process.resume()
        panel = client.wait_panel(panel_id)

        assert panel.status == "done" and outcome(client, panel) == expected
        assert adapters(home) == adapters(undisturbed) and len(adapters(undisturbed)) >= 4 * 7
        lines = [(line.stage, line.message) for line in log()]
        assert sum("released" in text for _, text in lines) >= KILLS + 1
        stored = [line for line in lines if "stored" in line[1]]
        assert len(stored) == len(set(stored)) == 4 + 4 * (3 + 6 * 5)
