"""Builds the Panel that users see from the stored jobs of its base and its chains."""

import statistics

from greenroom.core.io.proto_json import enum_label, field_or_none
from greenroom.core.names import PanelName
from greenroom.trainer.jobs.placement import device_label
from greenroom.trainer.jobs.records import is_active
from greenroom.v1.job_pb2 import Job
from greenroom.v1.panel_pb2 import Panel, Round
from greenroom.v1.submission_pb2 import Failure
from greenroom.v1.trainer_pb2 import Order


def rank_key(done: Round) -> tuple[float, float]:
    """Orders rounds from worst to best."""
    return done.nash_product, done.mean.win_rate


def build_panel(base: Order, *chain_orders: Order) -> Panel:
    state, job, name = base.panel, base.job, PanelName.of_base_job(base.job.job_id)
    durations = [done.seconds for order in chain_orders for done in order.chain.rounds]
    chains = [_build_chain(order, statistics.mean(durations) if durations else None) for order in chain_orders]
    panel = Panel(
        name=name,
        panel_id=name.id,
        model=job.lineage[-2],
        objectives=state.judges,
        num_prompts=state.num_prompts,
        num_held_out=state.num_held_out,
        generation_params=state.generation_params,
        base=_build_chain(base, None),
        base_reply_tokens=base.chain.rounds[0].reply_tokens if base.chain.rounds else None,
        chains=chains,
        set_aside=state.set_aside,
        create_time=job.create_time,
        request_time=job.request_time,
    )
    panel.base.ClearField("rounds")
    panel.base.ClearField("best_round")
    statuses, parked = {c.status for c in (panel.base, *chains)}, [c for c in (panel.base, *chains) if c.error]
    if is_active(job) or (job.status == Job.STATUS_DONE and statuses & {"queued", "running"}):
        panel.status = "paused" if state.paused and "running" not in statuses else "running"
    else:
        panel.status = "failed" if parked else next((s for s in ("cancelled", "torndown") if s in statuses), "done")
    if panel.status in ("paused", "failed"):
        cause = state.paused or "; ".join(f"{chain.arm} is parked: {chain.error}" for chain in parked)
        panel.error.CopyFrom(Failure(stage="panel", message=cause))
    if panel.status == "running" and durations:
        panel.seconds_left = sum(c.seconds_left for c in chains) / max(1, sum(c.status == "running" for c in chains))
    best_rounds = [(chain.rounds[chain.best_round - 1], chain.arm) for chain in chains if chain.rounds]
    if best_rounds and (top := max(best_rounds, key=lambda best: rank_key(best[0])))[0].nash_product > 0:
        panel.winner = top[1]
    return panel


def _build_chain(order: Order, round_seconds: float | None) -> Panel.Chain:
    job, state = order.job, order.chain
    chain = Panel.Chain(arm=state.arm, job_id=job.job_id, rounds=state.rounds, num_rounds=state.num_rounds)
    chain.status = "parked" if job.status == Job.STATUS_FAILED else enum_label(job, "status")
    chain.MergeFrom(Panel.Chain(error=job.error.message or None, progress=field_or_none(job, "progress")))
    if state.rounds:
        chain.best_round = max(state.rounds, key=rank_key).round
    if job.status == Job.STATUS_RUNNING:
        chain.device = device_label(job.worker, ", ".join(job.devices))
    if is_active(job) and round_seconds:
        spent = min(job.seconds - sum(done.seconds for done in state.rounds), round_seconds)
        chain.seconds_left = max(0.0, (state.num_rounds - len(state.rounds)) * round_seconds - spent)
    return chain
