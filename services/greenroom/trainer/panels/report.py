"""A panel's record, from the orders of its base and its chains. Nothing here does input or output."""

import statistics
from collections.abc import Sequence

from greenroom.core.io.proto_json import given, word
from greenroom.core.names import panel_id_of
from greenroom.trainer.jobs.records import is_active
from greenroom.v1.job_pb2 import Job
from greenroom.v1.panel_pb2 import Panel, Round
from greenroom.v1.submission_pb2 import Failure
from greenroom.v1.trainer_pb2 import Order

BASE = "base"


def rank_key(done: Round) -> tuple[float, float]:
    return done.nash_product, done.mean.win_rate


def round_line(done: Round) -> str:
    rates = ", ".join(f"{rate.objective} {rate.win_rate:.0%}" for rate in done.win_rates)
    return f"round {done.round}: {rates}; {done.reply_tokens:.0f} tokens, KL {done.kl:.2f}, from {done.pairs} pairs"


def panel_of(base: Order, orders: Sequence[Order]) -> Panel:
    state, job, panel_id = base.panel, base.job, panel_id_of(base.job.job_id)
    times = [done.seconds for order in orders for done in order.chain.rounds]
    chains = [_chain(order, statistics.mean(times) if times else None) for order in orders]
    panel = Panel(
        name=f"panels/{panel_id}",
        panel_id=panel_id,
        model=job.lineage[-2],
        objectives=state.judges,
        num_prompts=state.num_prompts,
        num_held_out=state.num_held_out,
        generation_params=state.generation_params,
        base=_chain(base, None),
        base_reply_tokens=base.chain.rounds[0].reply_tokens if base.chain.rounds else None,
        chains=chains,
        set_aside=state.set_aside,
        create_time=job.create_time,
        request_time=job.request_time,
    )
    panel.base.ClearField("rounds")
    panel.base.ClearField("best_round")
    words, parked = {chain.status for chain in (panel.base, *chains)}, [c for c in (panel.base, *chains) if c.error]
    if is_active(job) or (job.status == Job.STATUS_DONE and words & {"queued", "running"}):
        panel.status = "paused" if state.paused and "running" not in words else "running"
    else:
        panel.status = "failed" if parked else next((w for w in ("cancelled", "torndown") if w in words), "done")
    if panel.status in ("paused", "failed"):
        cause = state.paused or "; ".join(f"{chain.arm} is parked: {chain.error}" for chain in parked)
        panel.error.CopyFrom(Failure(stage="panel", message=cause))
    if panel.status == "running" and times:
        panel.seconds_left = sum(c.seconds_left for c in chains) / max(1, sum(c.status == "running" for c in chains))
    bests = [(chain.rounds[chain.best_round - 1], chain.arm) for chain in chains if chain.rounds]
    if bests and (top := max(bests, key=lambda best: rank_key(best[0])))[0].nash_product > 0:
        panel.winner = top[1]
    return panel


def _chain(order: Order, usual_seconds: float | None) -> Panel.Chain:
    job, own = order.job, order.chain
    chain = Panel.Chain(arm=own.arm, job_id=job.job_id, rounds=own.rounds, num_rounds=own.num_rounds)
    chain.status = "parked" if job.status == Job.STATUS_FAILED else word(job, "status")
    chain.MergeFrom(Panel.Chain(error=job.error.message or None, progress=given(job, "progress")))
    if own.rounds:
        chain.best_round = max(own.rounds, key=rank_key).round
    if job.status == Job.STATUS_RUNNING:
        chain.device = f"{', '.join(job.devices)} of {job.worker}"
    if is_active(job) and usual_seconds:
        spent = job.seconds - sum(done.seconds for done in own.rounds)
        chain.seconds_left = max(0.0, (own.num_rounds - len(own.rounds)) * usual_seconds - min(spent, usual_seconds))
    return chain
