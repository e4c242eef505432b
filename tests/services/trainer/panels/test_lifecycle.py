import pytest

from greenroom.core.errors import NotFound, WrongState
from greenroom.v1.panel_pb2 import ListPanelsRequest, Panel
from greenroom.v1.trainer_pb2 import News


def statuses(panel):
    return [chain.status for chain in panel.chains]


def test_a_panel_is_listed_apart_from_jobs(trainer):
    job, panel = trainer.train(), trainer.create_panel()
    assert [listed.name for listed in trainer.call("ListPanels", ListPanelsRequest()).panels] == [panel.name]
    assert trainer.jobs() == [job.job_id]
    for job_id in (job.job_id, panel.chains[0].job_id):
        with pytest.raises(NotFound, match="there is no panel"):
            trainer.get_panel(Panel(name=f"panels/panel-{job_id[:12]}"))


def test_a_finished_panel_gains_new_arms_and_rounds_and_keeps_the_old(trainer, worker):
    panel = trainer.start_panel(arms=["ks"])
    worker.report(worker.claim(), News(round={"round": 1}), trainer.result())
    assert trainer.create_panel(arms=["ks"]).status == "done"
    grown = trainer.create_panel(arms=["ks", "nbs"], rounds=2)
    assert (grown.name, grown.base.status, statuses(grown)) == (panel.name, "done", ["queued", "queued"])
    assert [(len(chain.rounds), chain.num_rounds) for chain in grown.chains] == [(1, 2), (0, 2)]


def test_a_torn_down_panel_starts_afresh_when_it_is_created_again(trainer, worker):
    panel = trainer.start_panel(arms=["ks"])
    worker.report(worker.claim(), trainer.phase(), News(round={"round": 1}), trainer.result())
    trainer.teardown_panel(panel)
    again = trainer.start_panel(arms=["ks"], rounds=2)
    chain = worker.claim().order.chain
    assert (again.name, chain.num_rounds, len(chain.rounds), len(chain.phases)) == (panel.name, 2, 0, 0)


def test_a_panel_is_cancelled_retried_and_torn_down_as_a_whole(trainer):
    panel = trainer.start_panel()
    with pytest.raises(WrongState, match="has no chain to retry"):
        trainer.retry_panel(panel)
    with pytest.raises(WrongState, match="cancel it first"):
        trainer.teardown_panel(panel)
    assert statuses(trainer.cancel_panel(panel)) == ["cancelled"] * 2
    assert statuses(trainer.retry_panel(panel)) == ["queued"] * 2
    trainer.cancel_panel(panel)
    assert trainer.teardown_panel(panel).status == "torndown" and not trainer.storage.held()
