"""Splitting a reply into the parts that fail checks and the parts that do not."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from greenroom.v1.evaluation_pb2 import Evaluation, Finding

UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
OPEN, CLOSE = "«", "»"


class Segment(NamedTuple):
    text: str
    findings: Sequence[Finding]  # those whose span covers it


def segments(reply: str, findings: Sequence[Finding], max_characters: int) -> list[Segment]:
    """Cuts a reply wherever a span starts or ends. Of a long reply, it keeps the part around the first span."""
    spans = [finding for finding in findings if finding.start < finding.end]
    first = min((span.start for span in spans), default=0)
    start = max(0, min(first - max_characters // 4, len(reply) - max_characters))
    end = min(len(reply), start + max_characters)
    cuts = sorted({start, end, *(at for span in spans for at in (span.start, span.end) if start < at < end)})
    parts = [
        Segment(reply[left:right], [span for span in spans if span.start <= left < span.end])
        for left, right in itertools.pairwise(cuts)
    ]
    return [Segment("…", [])] * (start > 0) + parts + [Segment("…", [])] * (end < len(reply))


def bracketed(example: Evaluation.Example, max_characters: int) -> list[Segment]:
    """An example's segments for plain text, with the failing span between « and »."""
    parts = segments(example.reply, [example.finding], max_characters)
    return [Segment(OPEN + text + CLOSE if findings else text, findings) for text, findings in parts]


def printable(text: str) -> str:
    """Spells out the characters that XML and HTML do not allow, as in `\\x00`."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
