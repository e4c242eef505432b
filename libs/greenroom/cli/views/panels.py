"""Views of panels."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli.views.layout import local_time, sparse_table, styled, table
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.names import SHORT_ID
from greenroom.v1.panel_pb2 import Panel, Round

SHOWN_ROUNDS = 10


def plan(record: Panel) -> str:
    objectives = ", ".join(objective.name for objective in record.objectives)
    return f"{record.model}; {record.num_prompts} prompts and {record.num_held_out} held out; {objectives}"


def panel(record: Panel) -> RenderableType:
    notes = [
        f"{chain.arm} is parked: {chain.error}" for chain in record.chains if chain.error and record.status != "failed"
    ]
    notes += [f"{device} is set aside" for device in record.set_aside]
    if record.error.message:
        notes += [record.error.message, f"`greenroom retry {record.panel_id}` resumes it"]
    warnings: list[RenderableType] = ["", styled("\n".join(notes), "red")] if notes else []
    return Group(progress(record), *_report(record), *warnings)


def progress(record: Panel) -> RenderableType:
    """A table with a row for each chain and a column for each round. A cell is the mean win rate against the base."""
    last = max((chain.num_rounds for chain in record.chains), default=0)
    first = max(0, min(last - SHOWN_ROUNDS, *(len(chain.rounds) for chain in record.chains)))
    numbers, is_busy = range(first + 1, min(last, first + SHOWN_ROUNDS) + 1), record.status == "running"

    def row(chain: Panel.Chain) -> list[object]:
        rates = {done.round: f"{done.mean.win_rate:.0%}" for done in chain.rounds}
        count = f" {chain.progress.done}/{chain.progress.total}" if chain.progress.total else ""
        current = [chain.device, chain.progress.activity + count, _duration(field_or_none(chain, "seconds_left"))]
        cells = (rates.get(n, "·" if n <= chain.num_rounds else "") for n in numbers)
        return [chain.arm, chain.status, *cells, *(current if is_busy else [])]

    chains = [*record.chains] if record.base.status == "done" else [record.base, *record.chains]
    left = f", about {_duration(record.seconds_left)} left" if record.HasField("seconds_left") else ""
    headings = ("chain", "status", *map(str, numbers), *(("device", "phase", "left") if is_busy else ()))
    title = Text.assemble((record.panel_id, "bold"), f" is {record.status}{left}")
    return Group(title, styled(plan(record), "dim"), "", table(headings, map(row, chains)))


def panels(records: Iterable[Panel]) -> RenderableType | None:
    rows = [
        {
            "panel": record.panel_id,
            "status": record.status,
            "arms": ", ".join(chain.arm for chain in record.chains),
            "rounds": f"{sum(len(c.rounds) for c in record.chains)}/{sum(c.num_rounds for c in record.chains)}",
            "winner": field_or_none(record, "winner"),
            "created": local_time(record.create_time),
        }
        for record in records
    ]
    return sparse_table(rows)


def _report(record: Panel) -> list[RenderableType]:
    if not (bests := [(chain, chain.rounds[chain.best_round - 1]) for chain in record.chains if chain.rounds]):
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
        for chain, best in sorted(bests, key=lambda pair: (-pair[1].nash_product, -pair[1].mean.win_rate))
    )
    names = [objective.name for objective in record.objectives]
    headings = ("arm", "best", *names, "worst", "Nash", "tokens", "KL", "job")
    method = (
        f"Win rates against the base, whose replies have {record.base_reply_tokens:.1f} tokens, with 95% intervals."
    )
    collapsed = (
        styled(f'{chain.arm} has collapsed: {best.commonest_share:.0%} of its replies are "{best.commonest_reply}".')
        for chain, best in bests
        if best.commonest_share > 0.5
    )
    return ["", table(headings, rows), "", styled(_verdict(record), "bold"), *collapsed, Text(method, "dim")]


def _verdict(record: Panel) -> str:
    if not (winner := next((chain for chain in record.chains if chain.arm == record.winner), None)):
        return "No round beats the base on every objective."
    leads = "wins" if record.status in ("done", "torndown") else "leads"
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
