"""Whether a reply says anything, and if not, why."""

from greenroom.v1.generation_pb2 import Candidate, Reply


def chosen(reply: Reply) -> Candidate:
    return max(reply.candidates, key=lambda candidate: candidate.reward)


def why_empty(reply: Reply) -> str:
    """Nothing if there is a reply to read. What a filter has cut short is none."""
    best = chosen(reply)
    if best.finish_reason == Candidate.FINISH_REASON_CONTENT_FILTER:
        return "a content filter withheld the reply"
    if any(character.isprintable() for character in "".join(best.text.split())):
        return ""
    if best.finish_reason == Candidate.FINISH_REASON_LENGTH:
        return "its tokens ran out before its first word; raise max_reasoning_tokens if it is a thinking model"
    return "the reply was empty; check the formatter and the stopping words"
