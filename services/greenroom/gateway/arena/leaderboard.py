"""Adds to the scorer's leaderboard what only the gateway knows: statuses, measurements and the Pareto frontier."""

from collections.abc import Iterable

from greenroom.core.io.proto_json import enum_label
from greenroom.gateway.submissions.index import MEASURED_FIELDS, SubmissionIndex
from greenroom.v1.arena_pb2 import Leaderboard
from greenroom.v1.submission_pb2 import Submission

STATUSES = {status: enum_label(Submission(status=status), "status") for status in Submission.Status.values()}


def complete(board: Leaderboard, index: SubmissionIndex) -> None:
    """Also adds a row for each model that is deployed, or rated only by another source of votes."""
    rated, elsewhere = {row.name for row in board.rows}, (row.name for source in board.sources for row in source.rows)
    unrated = [name for name in dict.fromkeys([*index.deployed, *elsewhere]) if name not in rated]
    board.rows.extend(Leaderboard.Row(name=name) for name in unrated)
    for rows in (board.rows, *(source.rows for source in board.sources)):
        for row in rows:
            _describe(row, index)
        mark_frontier(rows)


def _describe(row: Leaderboard.Row, index: SubmissionIndex) -> None:
    if submissions := index.contenders.get(row.name):
        row.status = STATUSES[index.deployed.get(row.name, submissions)[-1].status]
        for submission in submissions:
            row.submissions.append(submission.submission_id)
            for field in MEASURED_FIELDS:
                if submission.HasField(field):  # type: ignore[arg-type]
                    setattr(row, field, getattr(submission, field))


def mark_frontier(rows: Iterable[Leaderboard.Row]) -> None:
    """Marks the rows that no other dominates in rating, safety and throughput. Rows that lack one are left out."""
    measured = [row for row in rows if all(map(row.HasField, ("rating", *MEASURED_FIELDS)))]  # type: ignore[arg-type]
    points = [(row.rating, row.family_friendly_score, row.throughput_3p7s) for row in measured]
    frontiers: dict[int, list[tuple[float, float, float]]] = {}
    # By falling rating, so that any row that dominates another comes before it.
    for point, row in sorted(zip(points, measured, strict=True), key=lambda pair: pair[0], reverse=True):
        frontier = frontiers.setdefault(row.group, [])
        row.frontier = not any(p[1] >= point[1] and p[2] >= point[2] and p != point for p in reversed(frontier))
        if row.frontier:
            frontier.append(point)
