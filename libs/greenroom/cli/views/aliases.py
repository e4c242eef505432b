"""Views of aliases, promotions and challenges."""

from rich.console import RenderableType

from greenroom.cli.views.arena import comparison
from greenroom.cli.views.layout import local_time, paragraphs, sparse_table
from greenroom.core.names import SHORT_ID
from greenroom.v1.alias_pb2 import Alias, Challenge, Promotion


def aliases(records: list[Alias]) -> RenderableType:
    rows = [
        {
            "alias": alias.alias_id,
            "submission": alias.submission_id,
            "previous": alias.previous[-1] if alias.previous else None,
            "challengers": ", ".join(challenger.submission_id for challenger in alias.challengers) or None,
            "since": local_time(alias.moves[-1].time),
            "why": alias.moves[-1].reason,
        }
        for alias in records
    ]
    return sparse_table(rows) or "no aliases yet; make one with `greenroom alias create NAME ID`"


def promotion(result: Promotion) -> str:
    alias, verb = result.alias, "is" if result.promoted else "stays with"
    is_challenger = any(challenger.submission_id == result.comparison.first for challenger in alias.challengers)
    may_move = is_challenger and result.comparison.verdict != "worse"
    later = ". It moves automatically once the challenger qualifies" if may_move else ""
    return f"{alias.alias_id} {verb} {alias.submission_id}; {result.reason}{later}"


def challenge(result: Challenge) -> RenderableType:
    job, name = result.job, result.submission.submission_id
    trained = f"job {job.job_id[:SHORT_ID]} learned from {job.data.rows} pairs, and is served as {name}"
    outcome = promotion(result.promotion) if result.HasField("promotion") else None
    return paragraphs(trained, comparison(result.comparison), outcome)
