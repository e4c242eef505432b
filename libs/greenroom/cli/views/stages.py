"""The line that reports a finished stage of a submission: its name, its time and what it did."""

from collections.abc import Callable

from rich.text import Text

from greenroom.cli.views.latency_curve import throughput
from greenroom.cli.views.layout import styled
from greenroom.core.formatting import describe_receipt
from greenroom.v1.submission_pb2 import Stage, Submission


def model_facts(record: Submission) -> str:
    if record.model_size:
        return f"{record.model_architecture}, {record.model_size} parameters"
    return f"an endpoint that serves {record.language_model}"


def stress_check(record: Submission) -> str:
    check = record.stress_check
    return (
        f"{check.requests - check.failed} of {check.requests} test requests answered, in {check.mean:.2f} s on average"
    )


SUMMARIES: dict[str, Callable[[Submission], str]] = {
    "preflight": lambda record: f"no faults found: {model_facts(record)}",
    "quantize": lambda record: describe_receipt(record.receipt),
    "store": lambda record: "weights saved",
    "template": lambda record: "deployment planned",
    "deploy": lambda record: "ready to answer" + (f" on {record.device}" if record.device else ""),
    "stress_check": stress_check,
    "family_friendly": lambda record: f"{record.family_friendly.replies} replies judged",
    "profile": throughput,
}


def finished(stage: Stage, record: Submission) -> Text:
    summary = SUMMARIES[stage.name](record) if stage.name in SUMMARIES else "done"
    time = f"{stage.seconds:5.1f} s  {summary}" + (" (reused)" if stage.cached else "")
    return Text.assemble(("✓ ", "green"), styled(f"{stage.name:<15} ", "bold"), styled(time))
