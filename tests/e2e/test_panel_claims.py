"""What a real trainer does about faults, which these tests report to it as workers would."""

import itertools
import time

import grpc
import pytest

from greenroom.core.errors import Aborted
from greenroom.core.settings import Settings
from greenroom.rpc.status import translated
from greenroom.stores.artifacts import draft_of
from greenroom.v1.job_pb2 import Worker
from greenroom.v1.trainer_pb2 import ClaimJobRequest, News, ReportJobRequest
from greenroom.v1.trainer_pb2_grpc import TrainerServiceStub
from tests.support.mesh import Home, eventually
from tests.support.panels import panel_spec

SEEDS = itertools.count()


class Scene:
    def __init__(self, home, client, model):
        address = next(service.address for service in client.status().services if service.name == "trainer")
        self._trainer, self._home, self.client = TrainerServiceStub(grpc.insecure_channel(address)), home, client
        self.spec = panel_spec(model, chains=["ks", "nbs"], rounds=1, training={"seed": next(SEEDS)})
        self.id = client.run_panel(self.spec, wait=False).panel_id
        self.report(self.claim(), News(round={}), News(result={}))  # the base

    def claim(self, name="one", running=()):
        worker = Worker(name=name, threads=1, devices=[{"name": "cpu", "memory_bytes": 2**40}])
        return self._trainer.ClaimJob(ClaimJobRequest(worker=worker, running=running))

    def claim_of(self, arm, name="one"):
        others = [chain.job_id for chain in self.panel().chains if chain.arm != arm]
        return eventually(lambda: (claim := self.claim(name, others)).HasField("order") and claim)

    def report(self, claim, *news):
        with translated():
            self._trainer.ReportJob(ReportJobRequest(job_id=claim.order.job.job_id, token=claim.order.token, news=news))

    def fail(self, arm, cause, name="one", before=()):
        stopped = News(stopped={"failure": {"message": cause}})
        self.report(self.claim_of(arm, name), *before, News(progress={"activity": "round 1: train"}), stopped)

    def phase(self):
        (folder := self._home.path / f"phase-{next(SEEDS)}").mkdir()
        (folder / "phase.json").write_text("null")
        return News(phase={"key": "1-sample", "draft": draft_of(folder, Settings(home=self._home.path))})

    def finish(self, arm, name="one"):
        self.report(self.claim_of(arm, name), News(round={"round": 1}), News(result={}))

    def panel(self):
        return self.client.panel(self.id)

    def log(self):
        return [event.message for update in self.client.watch_panel(self.id, once=True) for event in update.events]


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("claims"), GREENROOM_LOCAL_WORKER="false", GREENROOM_JOB_LEASE_SECONDS="3")
    with home.client() as client:
        yield home, client
    home.run("down")


@pytest.fixture
def scene(mesh, tiny):
    yield (made := Scene(*mesh, tiny))
    made.client.cancel_panel(made.id)


def test_the_same_fault_three_times_parks_a_chain_and_progress_starts_the_count_anew(scene, mesh):
    for number in range(2):
        scene.fail("ks", f"no judge at port {number}")
    scene.fail("ks", "no judge at port 2", before=[scene.phase()])
    scene.fail("ks", "no judge at port 3")
    assert scene.panel().chains[0].status == "queued"
    scene.fail("ks", "no judge at port 4")
    scene.finish("nbs")
    panel = mesh[0].json("show", scene.id, "--wait", code=1)
    assert (panel["status"], [chain["status"] for chain in panel["chains"]]) == ("failed", ["parked", "done"])
    assert panel["chains"][0]["error"] == (
        "the same fault 3 times with no progress, at round 1: train, on cpu of one: no judge at port 4"
    )
    assert sum("no judge at port" in line for line in scene.log()) == 5

    mesh[0].run("retry", scene.id, "--no-wait")
    claim = scene.claim()
    assert [*claim.order.chain.phases] == ["1-sample"]
    scene.report(claim, News(round={"round": 1}), News(result={}))
    assert scene.panel().status == "done"


def test_a_fault_of_several_chains_pauses_the_panel_and_is_reported_once(scene):
    for arm in ("ks", "nbs") * 2:
        scene.fail(arm, "the disk is full")
    assert scene.panel().status == "paused" and "ks and nbs fail in the same way" in scene.panel().error.message
    assert not scene.claim().HasField("order") and sum(line.startswith("paused") for line in scene.log()) == 1
    scene.client.retry_panel(scene.id, wait=False)
    scene.finish("ks"), scene.finish("nbs")
    assert scene.panel().status == "done"


def test_a_device_that_fails_every_chain_is_set_aside(scene):
    scene.report(scene.claim("good"), News(stopped={}))
    for arm in ("ks", "nbs", "ks"):
        scene.fail(arm, "an uncorrectable ECC error", "bad")
    assert scene.panel().set_aside == ["cpu of bad"] and not scene.claim("bad").HasField("order")
    scene.finish("ks", "good"), scene.finish("nbs", "good")
    assert scene.panel().status == "done"


def test_faults_back_off(scene):
    for number in range(6):
        scene.fail("ks", f"fault {'abcdef'[number]}")
    start = time.monotonic()
    scene.claim_of("ks")
    assert time.monotonic() - start > 0.05 * 2**5 - 0.3


def test_a_worker_that_wakes_after_its_lease_changes_nothing(scene):
    old = scene.claim_of("ks", "sleeper")
    new = scene.claim_of("ks")
    with pytest.raises(Aborted, match="has gone to one"):
        scene.report(old, scene.phase(), News(round={"round": 1}))
    assert new.order.token > old.order.token and not scene.panel().chains[0].rounds
    assert any("sleeper was silent" in line for line in scene.log())


def test_rounds_that_are_added_during_a_claim_are_not_lost(scene):
    claim = scene.claim_of("ks")
    scene.client.run_panel(scene.spec | {"rounds": 2}, wait=False)
    scene.report(claim, News(round={"round": 1}), News(result={}))
    assert scene.claim_of("ks").order.chain.num_rounds == 2
