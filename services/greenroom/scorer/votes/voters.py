"""Tells whether a person or a model cast a vote in a file. Published files use one column, `judge`, for both."""

import re

from greenroom.core.io.tabular import Cells, cell

MODEL_COLUMNS = ("judge_model", "annotator_model", "evaluator_model")
JUDGE_COLUMNS = ("judge", "judge_name", "judge_id", "judged_by")
VOTER_COLUMNS = ("voter", "worker", "annotator", "evaluator", "rater")

FAMILIES = (
    "gpt|claude|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok|kimi|glm|phi|smollm|command-r|prometheus|pairrm"
    "|opus|sonnet|haiku"
)
# LMArena writes arena_user_12, and MT-Bench expert_3 and author_0. Numbers, hashes and emails are people too.
PERSON = re.compile(
    r"(arena.?)?(user|expert|author|human|person|people|annotator|worker|rater|voter|reviewer)s?([\W_]+\w*|\d*)"
    r"|[\d\W]+|[0-9a-f-]*\d[0-9a-f-]*|\S+@\S+\.\w+|n/a",
    re.IGNORECASE,
)
PLAINLY_A_MODEL = re.compile(
    rf"(?<![a-z0-9])(({FAMILIES})[-_ ]?(k?\d(?!\d)|opus|sonnet|haiku|large|oss|pro\b|flash)|(chatgpt|llm)(?![a-z0-9]))"
    r"|^o\d(-\w+|$)",
    re.IGNORECASE,
)
LIKELY_A_MODEL = re.compile(
    rf"(?<![a-z0-9])({FAMILIES}|model|reward|classifier|coherence|brevity|repetition|family_friendly)(?![a-z]| [a-z])"
    r"|[-_]\d{1,3}b(?![a-z0-9])|^[\w.-]+/[\w.]+-|, rubric \w+\)$",
    re.IGNORECASE,
)


def judge_of(cells: Cells, models: tuple[str, str]) -> str | None:
    """The model that cast a row's vote: an empty string for a person, and None if it could be either.

    A voter is a person unless it is plainly a model's name, since people are called Claude and Gemma too.
    """

    def is_model(name: str) -> bool:
        return name in models or ("@" not in name and bool(PLAINLY_A_MODEL.search(name)))

    if model := cell(cells, *MODEL_COLUMNS):
        return "" if PERSON.fullmatch(model) and not is_model(model) else model
    if not (judge := cell(cells, *JUDGE_COLUMNS)):
        return voter if is_model(voter := cell(cells, *VOTER_COLUMNS)) else ""
    if is_model(judge):
        return judge
    return "" if PERSON.fullmatch(judge) else judge if LIKELY_A_MODEL.search(judge) else None
