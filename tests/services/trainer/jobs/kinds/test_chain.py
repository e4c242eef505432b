"""How a panel's chains are scheduled, and what their faults lead to."""

import pytest

from greenroom.core.errors import Aborted
from greenroom.v1.job_pb2 import Job
from greenroom.v1.trainer_pb2 import News
from tests.support.trainer import LEASE_SECONDS, LONGEST_BACKOFF_SECONDS, failure

LAST_ROUND = News(round={"round": 1}), News(result={})


class RunningPanel:
    """A panel of the arms ks and nbs, whose base has been measured."""

    def __init__(self, trainer, **training):
        self._trainer, self._panel = trainer, trainer.start_panel(**training)
        self.workers = {name: trainer.worker(name) for name in ("one", "good", "bad")}

    def get(self):
        return self._trainer.get_panel(self._panel)

    def log(self):
        return self._trainer.panel_log(self._panel)

    def claim(self, arm, worker="one"):
        return self.workers[worker].claim(running=[chain.job_id for chain in self._panel.chains if chain.arm != arm])

    def run(self, arm, *updates, worker="one"):
        self._trainer.clock.advance(LONGEST_BACKOFF_SECONDS)
        self.workers[worker].report(claim := self.claim(arm, worker), *updates)
        return claim

    def fail(self, arm, cause, *before):
        self.run(arm, *before, News(progress={"activity": "round 1: train"}), failure(cause))


@pytest.fixture
def panel(trainer):
    return RunningPanel(trainer)


def test_chains_wait_for_their_base_and_are_given_it(trainer, worker):
    base_id = trainer.create_panel().base.job_id
    claim = worker.claim()
    assert claim.order.job.job_id == base_id and trainer.worker("two").claim() is None
    worker.report(claim, trainer.phase("0-sample"), News(round={}), News(result={}))
    base = worker.claim().panel
    assert [*base.chain.phases] == ["0-sample"] and base.examples in trainer.storage.held()


def test_the_same_fault_three_times_parks_a_chain_and_progress_starts_the_count_anew(trainer, panel):
    panel.fail("ks", "no judge at port 0")
    panel.fail("ks", "no judge at port 1")
    panel.fail("ks", "no judge at port 2", trainer.phase())
    panel.fail("ks", "no judge at port 3")
    assert panel.get().chains[0].status == "queued"
    panel.fail("ks", "no judge at port 4")
    panel.run("nbs", *LAST_ROUND)
    failed = panel.get()
    assert (failed.status, [chain.status for chain in failed.chains]) == ("failed", ["parked", "done"])
    assert failed.chains[0].error == (
        "the same fault 3 times with no progress, at round 1: train, on cpu of one: no judge at port 4"
    )
    assert sum("no judge at port" in line for line in panel.log()) == 5

    trainer.retry_panel(failed)
    assert [*panel.run("ks", *LAST_ROUND).order.chain.phases] == ["1-sample"]
    assert panel.get().status == "done"


def test_a_parked_chain_that_is_retried_alone_starts_its_count_anew(trainer, panel):
    for _ in range(3):
        panel.fail("ks", "no judge")
    trainer.retry(Job(name=f"jobs/{panel.get().chains[0].job_id}"))
    panel.fail("ks", "no judge")
    assert panel.get().chains[0].status == "queued"


def test_a_fault_of_several_chains_pauses_the_panel_and_is_reported_once(trainer, panel):
    for arm in ("ks", "nbs") * 2:
        panel.fail(arm, "the disk is full")
    trainer.clock.advance(LONGEST_BACKOFF_SECONDS)
    paused = panel.get()
    assert paused.status == "paused" and "ks and nbs fail in the same way" in paused.error.message
    assert panel.workers["one"].claim() is None and sum(line.startswith("paused") for line in panel.log()) == 1
    trainer.retry_panel(paused)
    panel.run("ks", *LAST_ROUND)
    panel.run("nbs", *LAST_ROUND)
    assert panel.get().status == "done"


def test_a_device_that_fails_every_chain_is_set_aside(trainer, panel):
    panel.workers["good"].claim(busy=["cpu"])
    for arm in ("ks", "nbs", "ks"):
        panel.workers["bad"].report(panel.claim(arm, "bad"), failure("an uncorrectable ECC error"))
        trainer.clock.advance(2)
    assert panel.get().set_aside == ["cpu of bad"] and panel.workers["bad"].claim() is None
    panel.run("ks", *LAST_ROUND, worker="good")
    panel.run("nbs", *LAST_ROUND, worker="good")
    assert panel.get().status == "done"


def test_different_faults_back_off_up_to_the_longest_wait(trainer, panel):
    for letter in "abcdef":
        panel.fail("ks", f"fault {letter}")
    trainer.clock.advance(29)
    assert panel.claim("ks") is None
    trainer.clock.advance(2)
    assert panel.claim("ks")


def test_running_out_of_memory_halves_the_micro_batch_and_then_turns_on_checkpointing(trainer):
    panel = RunningPanel(trainer, micro_batch_tokens=64)
    specs = [panel.run("ks", failure("no memory", is_out_of_memory=True)).order.job.spec for _ in range(3)]
    assert [spec.micro_batch_tokens for spec in specs] == [64, 32, 16]
    assert not specs[0].gradient_checkpointing and specs[2].gradient_checkpointing


def test_a_worker_that_wakes_after_its_lease_changes_nothing(trainer, panel):
    old = panel.claim("ks", "bad")
    trainer.clock.advance(LEASE_SECONDS + 1)
    trainer.expire_leases()
    new = panel.run("ks")
    with pytest.raises(Aborted, match="has gone to one"):
        panel.workers["bad"].report(old, trainer.phase(), News(round={"round": 1}))
    assert new.order.token > old.order.token and not panel.get().chains[0].rounds
    assert any("bad was silent" in line for line in panel.log())


def test_rounds_that_are_added_during_a_claim_are_not_lost(trainer, panel):
    claim = panel.claim("ks")
    trainer.create_panel(rounds=2)
    panel.workers["one"].report(claim, *LAST_ROUND)
    assert panel.claim("ks").order.chain.num_rounds == 2
