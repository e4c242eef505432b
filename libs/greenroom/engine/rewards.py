"""What picks the best of N replies."""

import math

from greenroom.engine.request import Sequence


def likelihood(reply: Sequence) -> float:
    """2 for a finished reply, 1 for a cut-off one and 0 for an empty one, plus its mean token probability."""
    rank = 0 if not reply.text.strip() else 2 if reply.stopped else 1
    return rank + math.exp(reply.log_probability / len(reply.token_ids))
