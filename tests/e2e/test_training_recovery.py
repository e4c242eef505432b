"""Jobs whose processes are killed, paused, replaced or run in parallel."""

import contextlib
import json
import signal
from pathlib import Path

import psutil
import pytest
import torch

from greenroom.client import to_document
from tests.support.mesh import eventually
from tests.support.models import tensors
from tests.support.training import PAIRS, write_rows

ROWS = [{key: f"{text} {number}" for key, text in pair.items()} for number in range(12) for pair in PAIRS]
SPEC = {"method": "dpo", "max_steps": 400, "batch_size": 3, "checkpoint_every": 30, "validate_every": 100}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data") / "pairs.jsonl", ROWS)


@pytest.fixture(scope="module")
def undisturbed(client, tiny, data):
    return client.train(tiny, data, SPEC)


def training_processes(home):
    found = []
    for process in home.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] * ("greenroom.trainer.worker" in process.cmdline())
    return found


def wait_for_step(client, job_id, step):
    eventually(lambda: client.job(job_id, brief=True).last_step.step >= step)


def assert_same(job, undisturbed):
    assert job.artifact.digest == undisturbed.artifact.digest, job.error
    assert [(step.step, step.loss) for step in job.history] == [(step.step, step.loss) for step in undisturbed.history]


@pytest.mark.slow
def test_kill_9_of_the_worker_and_the_mesh_and_a_damaged_checkpoint_change_no_weight_and_no_log_line(
    new_home, tiny, data, undisturbed
):
    home = new_home()
    with home.client() as client:
        job_id = client.train(tiny, data, SPEC, wait=False).job_id
        follower = home.spawn("logs", "-f", "--json")
        wait_for_step(client, job_id, 45)
        training_processes(home)[0].kill()
        wait_for_step(client, job_id, 160)
        psutil.Process(client.status().pid).kill()
        eventually(lambda: not training_processes(home))
    newest = max(home.path.glob("store/artifacts/*/optimizer.safetensors"), key=lambda path: path.stat().st_mtime)
    newest.write_bytes(newest.read_bytes()[:-1] + b"!")
    home.configure(threads="1")
    with home.client() as client:
        assert_same(job := client.wait_job(job_id), undisturbed)
        lines = [to_document(event) for event in client.job_events(job_id)]
    assert json.loads(follower.communicate(timeout=30)[0])["lines"] == lines
    assert job.attempts == 3 and sum(line["message"].startswith("resuming") for line in lines) == 2
    assert any("killed by SIGKILL" in line["message"] for line in lines)
    eventually(lambda: not newest.exists())


@pytest.mark.long
def test_a_paused_worker_is_fenced_out_and_one_that_stops_releases_its_job(new_home, tiny, data, undisturbed):
    home = new_home(local_worker=False, job_lease_seconds=2)
    with home.client() as client, contextlib.ExitStack() as stack:

        def join(folder):  # a budget of its own, as on another machine
            variables = {"GREENROOM_HOME": str(home.path / folder), "GREENROOM_STORE": str(home.path / "store")}
            address = next(service.address for service in client.status().services if service.name == "trainer")
            other = new_home(trainer_address=address, **variables)
            stack.callback((process := stack.enter_context(other.spawn("worker", "--device", "cpu"))).kill)
            return process

        job_id = client.train(tiny, data, SPEC, wait=False).job_id
        first = join("first")
        wait_for_step(client, job_id, 45)
        for process in (frozen := [psutil.Process(first.pid), *psutil.Process(first.pid).children()]):
            process.suspend()
        second = join("second")
        wait_for_step(client, job_id, 120)
        for process in frozen:
            process.resume()
        eventually(lambda: not psutil.Process(first.pid).children())
        second.send_signal(signal.SIGTERM)
        assert second.wait(20) == 0
        assert_same(job := client.wait_job(job_id), undisturbed)
        log = "\n".join(event.message for event in client.job_events(job_id))
        assert job.attempts == 3 and f"/{first.pid} was silent" in log and f"/{second.pid} has left" in log


@pytest.mark.parametrize(("parallelism", "spec"), [("ddp", {"method": "dpo"}), ("fsdp", {"lora_rank": 0})])
@pytest.mark.long
def test_two_processes_train_as_one_does_and_resume(parallelism, spec, home, client, tiny, data):
    spec = spec | {
        "max_steps": 40,
        "batch_size": 5,
        "micro_batch_tokens": 150,
        "checkpoint_every": 4,
        "output_dtype": "fp32",
    }
    one = client.train(tiny, data, spec)
    expected = {name: tensor.clone() for name, tensor in tensors(Path(one.output)).items()}
    client.teardown_job(one.job_id)
    client.train(tiny, data, spec | {"devices": 2, "parallelism": parallelism}, wait=False)
    eventually(lambda: client.job(one.job_id, brief=True).checkpoints)
    max(training_processes(home), key=lambda process: process.pid).kill()
    two = client.wait_job(one.job_id)
    assert (two.devices, two.attempts) == (["cpu", "cpu"], 2), two.error
    for figure in ("loss", "gradient_norm", "validation_loss"):
        ours, theirs = ([getattr(step, figure) for step in job.history] for job in (two, one))
        assert ours == pytest.approx(theirs, rel=2e-3)
    torch.testing.assert_close(tensors(Path(two.output)), expected, rtol=0, atol=2e-5)
    eventually(lambda: not training_processes(home))
