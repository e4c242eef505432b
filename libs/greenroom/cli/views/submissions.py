"""Views of submissions."""

import json

from google.protobuf import json_format
from rich.console import RenderableType

from greenroom.cli.views import stages, versions
from greenroom.cli.views.latency_curve import throughput
from greenroom.cli.views.layout import facts, local_time, number, paragraphs, sparse_table, table
from greenroom.core.formatting import describe_receipt, describe_safety
from greenroom.core.io.proto_json import enum_label, field_or_none, to_document
from greenroom.v1.submission_pb2 import Rating, Submission


def outcome(record: Submission) -> str:
    """How a submission ended, and what to do next."""
    name = record.submission_id
    if record.status == record.STATUS_FAILED:
        return f"{name} failed at {record.error.stage}; `greenroom retry {name}` resumes it"
    return f"{name} is {enum_label(record, 'status')}; `greenroom show {name}` has its details"


def submission(record: Submission) -> RenderableType:
    params = {key: value for key, value in to_document(record.generation_params).items() if value is not None}
    variables = json.dumps(json_format.MessageToDict(record.chat_template_kwargs), ensure_ascii=False)
    check, receipt, safety = record.stress_check, record.receipt, record.family_friendly
    percentiles = ", ".join(f"p{p} {check.percentiles.get(p, 0):.2f} s" for p in ("50", "90", "99"))
    is_profiled = any(stage.name == "profile" and stage.status == stage.STATUS_DONE for stage in record.stages)
    values = {
        "submission": record.submission_id,
        "status": enum_label(record, "status"),
        "name": record.display_name != record.submission_id and record.display_name,
        "model": record.model_repo + (f" @ {record.model_revision[:12]}" if record.model_revision else ""),
        "architecture": record.model_size and stages.model_facts(record),
        "profile": describe_receipt(receipt) if receipt.bytes_in else record.profile,
        "sampling": ", ".join(f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in params.items()),
        "formatter": "templates" if record.HasField("formatter") else "the model's chat template",
        "template variables": len(record.chat_template_kwargs) and variables,
        "reward": record.reward_used + (" (the default)" if record.reward_model == "default" else ""),
        "engine": record.engine != "greenroom" and record.engine,
        "artifact": record.status != record.STATUS_TORNDOWN and record.artifact.uri,
        "deployment": record.deployment and f"{record.deployment} on {record.device}",
        "stress check": check.seconds and f"{stages.stress_check(record)} ({percentiles})",
        "members": ", ".join(record.members),
        "family friendly": safety.replies and describe_safety(safety),
        "rating": "\n".join(map(_rating, record.ratings)),
        "teardown": record.HasField("teardown_time") and f"after {local_time(record.teardown_time)}",
        "throughput": is_profiled and throughput(record),
        "lineage": ", ".join(record.lineage),
        "error": record.error.message and f"{record.error.stage}: {record.error.message}",
        **{f"{stage.name} failed": stage.error for stage in record.stages},
        **dict.fromkeys(("sampling", "formatter") if record.members else ()),  # a blend's members have their own
    }
    rows = (
        (
            s.name,
            "cached" if s.cached else enum_label(s, "status"),
            s.attempts,
            number(field_or_none(s, "seconds"), ".2f"),
        )
        for s in record.stages
    )
    return paragraphs(facts(values), table(("stage", "status", "attempts", "seconds"), rows))


def submissions(records: list[Submission]) -> RenderableType:
    rows = [
        {
            "submission": record.submission_id,
            "status": enum_label(record, "status"),
            "size": record.model_size or None,
            "profile": record.profile,
            "latency": f"{record.stress_check.mean:.2f} s" if record.stress_check.HasField("mean") else None,
            "safe": number(field_or_none(record, "family_friendly_score"), ".0%"),
            "rating": _brief_ratings(record) or None,
            "replies/s": number(field_or_none(record, "throughput_3p7s"), "g"),
            "submitted": local_time(record.create_time),
            "model": versions.model_name(record),
        }
        for record in records
    ]
    listing = sparse_table(rows) or "no submissions yet; make one with `greenroom submit MODEL`"
    return paragraphs(listing, *versions.differences(records))


def _rating(rating: Rating) -> str:
    points = number(field_or_none(rating, "rating"), ".0f") or "none"
    return f"{points} by {rating.judge}; it won {rating.num_wins} of {rating.num_battles} battles outright"


def _brief_ratings(record: Submission) -> str:
    """The ratings by the first two sources of votes. Of a judge's revisions, only the one that voted last counts."""
    brief: dict[str, str] = {}
    for rating in (rating for rating in record.ratings if rating.HasField("rating")):
        brief.setdefault(name := rating.judge.partition(" (")[0], f"{rating.rating:.0f} ({name})")
    return ", ".join([*brief.values()][:2])
