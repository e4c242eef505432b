"""Panels as a person reads them."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli.output import harmless
from greenroom.cli.views.submission_views import local_time, table
from greenroom.core.io.proto_json import given
from greenroom.core.names import SHORT_ID
from greenroom.v1.panel_pb2 import Panel, Round

SHOWN_ROUNDS = 10


def plan(found: Panel) -> str:
    objectives = ", ".join(objective.name for objective in found.objectives)
    return harmless(f"{found.model}; {found.num_prompts} prompts and {found.num_held_out} held out; {objectives}")


def panel(found: Panel) -> RenderableType:
    notes = [
        f"{chain.arm} is parked: {chain.error}" for chain in found.chains if chain.error and found.status != "failed"
    ]
    notes += [f"{device} is set aside" for device in found.set_aside]
    if found.error.message:
        notes += [found.error.message, f"`greenroom retry {found.panel_id}` goes on from here"]
    warnings: list[RenderableType] = ["", Text(harmless("\n".join(notes)), "red")] if notes else []
    return Group(progress(found), *_report(found), *warnings)


def progress(found: Panel) -> RenderableType:
    """Chains by rounds. A cell is the mean win rate against the base."""
    last = max((chain.num_rounds for chain in found.chains), default=0)
    first = max(0, min(last - SHOWN_ROUNDS, *(len(chain.rounds) for chain in found.chains)))
    numbers, is_busy = range(first + 1, min(last, first + SHOWN_ROUNDS) + 1), found.status == "running"

    def row(chain: Panel.Chain) -> list[object]:
        rates = {done.round: f"{done.mean.win_rate:.0%}" for done in chain.rounds}
        count = f" {chain.progress.done}/{chain.progress.total}" if chain.progress.total else ""
        now = [chain.device, chain.progress.activity + count, _duration(given(chain, "seconds_left"))]
        cells = (rates.get(n, "·" if n <= chain.num_rounds else "") for n in numbers)
        return [chain.arm, chain.status, *cells, *(now if is_busy else [])]

    chains = [*found.chains] if found.base.status == "done" else [found.base, *found.chains]
    left = f", about {_duration(found.seconds_left)} left" if found.HasField("seconds_left") else ""
    headings = ("chain", "status", *map(str, numbers), *(("device", "phase", "left") if is_busy else ()))
    title = Text.assemble((found.panel_id, "bold"), f" is {found.status}{left}")
    return Group(title, Text(plan(found), "dim"), "", table(headings, map(row, chains)))


def panels(records: Iterable[Panel]) -> RenderableType:
    rows = (
        (
            found.panel_id,
            found.status,
            ", ".join(chain.arm for chain in found.chains),
            f"{sum(len(c.rounds) for c in found.chains)}/{sum(chain.num_rounds for chain in found.chains)}",
            given(found, "winner"),
            local_time(found.create_time, "%Y-%m-%d %H:%M"),
        )
        for found in records
    )
    return table(("panel", "status", "arms", "rounds", "winner", "created"), rows)


def _report(found: Panel) -> list[RenderableType]:
    if not (bests := [(chain, chain.rounds[chain.best_round - 1]) for chain in found.chains if chain.rounds]):
        return []
    rows = (
        (
            chain.arm,
            best.round,
            *map(_rate, best.win_rates),
            best.worst_objective,
            f"{best.nash_product:.2g}",
            f"{best.reply_tokens:.1f}",
            f"{best.kl:.1f}",
            chain.job_id[:SHORT_ID],
        )
        for chain, best in sorted(bests, key=lambda own: (-own[1].nash_product, -own[1].mean.win_rate))
    )
    names = [objective.name for objective in found.objectives]
    headings = ("arm", "best", *names, "worst", "Nash", "tokens", "KL", "job")
    method = f"Win rates against the base, whose replies have {found.base_reply_tokens:.1f} tokens, with 95% intervals."
    collapsed = (
        Text(
            harmless(
                f'{chain.arm} has collapsed: {best.commonest_share:.0%} of its replies are "{best.commonest_reply}".'
            )
        )
        for chain, best in bests
        if best.commonest_share > 0.5
    )
    return ["", table(headings, rows), "", Text(harmless(_verdict(found)), "bold"), *collapsed, Text(method, "dim")]


def _verdict(found: Panel) -> str:
    if not (winner := next((chain for chain in found.chains if chain.arm == found.winner), None)):
        return "No round beats the base on every objective."
    leads = "wins" if found.status in ("done", "torndown") else "leads"
    unsure = [rate.objective for rate in winner.rounds[winner.best_round - 1].win_rates if rate.lower <= 0.5]
    doubt = f", but its lead over the base on {' and '.join(unsure)} could be chance" if unsure else ""
    return f"{winner.arm} {leads} by the Nash product{doubt}."


def _rate(rate: Round.WinRate) -> str:
    return f"{rate.win_rate:.0%} ({100 * rate.lower:.0f}-{100 * rate.upper:.0f})"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
