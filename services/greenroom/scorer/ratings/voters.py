"""Whether a file credits a vote to a person or to a model. Published files use one column, `judge`, for both."""

import re

FAMILIES = (
    "gpt|chatgpt|claude|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok|phi|smollm|command-r|prometheus|pairrm"
    "|opus|sonnet|haiku"
)
# LMArena writes arena_user_12, and MT-Bench expert_3 and author_0. A number or an address is a person's too.
PERSON = re.compile(
    r"(arena.?)?(user|expert|author|human|person|people|annotator|worker|rater|voter|reviewer)s?([\W_]+\w*|\d*)"
    r"|[\d\W]+|[0-9a-f-]{16,}|\S+@\S+\.\w+",
    re.IGNORECASE,
)
VERSIONED_MODEL = re.compile(
    rf"([\w.-]+/)?(meta-)?(({FAMILIES})[-_ ]?(\d|opus|sonnet|haiku|large|oss|pro|flash)|o\d(-\w+|$))", re.IGNORECASE
)
ANY_MODEL = re.compile(
    rf"(?<![a-z])({FAMILIES}|llm|model|reward|classifier|coherence|brevity|repetition|family_friendly|\d+b)(?![a-z])"
    r"|\w/\w|, rubric \w+\)$",
    re.IGNORECASE,
)


def credited(judge: str, voter: str, models: tuple[str, str]) -> str | None:
    """The model that cast a vote, or nothing for a person. None where its `judge` could be either.

    A `voter` is a person unless it is plainly a model's name, since people are called Claude and Gemma too.
    """
    if not judge:
        return voter if voter in models or VERSIONED_MODEL.match(voter) else ""
    if judge in models or VERSIONED_MODEL.match(judge) or (ANY_MODEL.search(judge) and "@" not in judge):
        return judge
    return "" if PERSON.fullmatch(judge) else None
