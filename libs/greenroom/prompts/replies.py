"""Picks the best candidate of a reply, and explains why a reply is empty."""

from greenroom.v1.generation_pb2 import Candidate, Reply


def best_candidate(reply: Reply) -> Candidate:
    return max(reply.candidates, key=lambda candidate: candidate.reward)


def why_empty(reply: Reply) -> str:
    """An empty string if the reply has text. One that a content filter cut short counts as empty."""
    best = best_candidate(reply)
    if best.finish_reason == Candidate.FINISH_REASON_CONTENT_FILTER:
        return "a content filter withheld the reply"
    if any(character.isprintable() for character in "".join(best.text.split())):
        return ""
    if best.finish_reason == Candidate.FINISH_REASON_LENGTH:
        return "its tokens ran out before its first word; raise max_reasoning_tokens if it is a thinking model"
    return "the reply was empty; check the formatter and the stopping words"
