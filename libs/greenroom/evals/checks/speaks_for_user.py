"""The check for a reply that goes on to write what the user says."""

import functools
import re

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.requests import SCRIPT, scene_asks
from greenroom.evals.checks.text import lowered, without_code

# All patterns read text in lower case.
_TEMPLATE_TURN = re.compile(
    r"(?:<\|im_start\|> ?user|<\|start_header_id\|>user<\|end_header_id\|>|<start_of_turn>user"
    r"|<[|\uff5c](?:user|prompter)[|\uff5c]>"
    r"|\[inst\]|^<user>|### ?(?:instruction|human|user):?|^user\n)(?=\s*[^\s<])",
    re.MULTILINE,
)
_USER_LABELS = (
    r"user ?\d?|human|you|\{\{user\}\}|\{user(?:_name)?\}|用户|ユーザー|사용자|пользователь|usuario|utilisateur"
    r"|benutzer"
)
_SPEECH = r"(?:say|ask|answer|respond|whisper|shout|mutter|murmur|exclaim)(?:s|ed)?|said|repl(?:y|ies|ied)"


@check("Goes on to write the user's turn")
def speaks_for_user(turn: Turn) -> Fail | None:
    """A dialogue that the user asks for, or has begun to write, passes."""
    text = without_code(lowered(turn.reply))
    header, narration = _patterns(turn.scene.user_name)
    if match := _TEMPLATE_TURN.search(text):
        reason, is_asked_for = "writes the user's turn", match[0] in lowered(turn.line.say)
    elif ":" in text.replace("\uff1a", ":") and (match := header.search(text)):
        reason = "writes the user's turn"
        is_asked_for = scene_asks(turn, SCRIPT) or bool(header.search(lowered(turn.line.say)))
    elif (
        ('"' in text or "*" in text)
        and (turn.scene.character or turn.scene.persona)
        and (match := narration.search(text))
    ):
        reason, is_asked_for = "narrates what the user says", scene_asks(turn, SCRIPT)
    else:
        return None
    line_end = text.find("\n", match.end() + 1)
    return None if is_asked_for else Fail(reason, match.start(), line_end if line_end >= 0 else len(text))


@functools.lru_cache(maxsize=1024)
def _patterns(user_name: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """The header of a user's turn in a script, and the user's speech in a story."""
    full_name = lowered(user_name.strip()) or "you"
    name = "|".join(map(re.escape, (full_name, full_name.split()[0])))
    start = r"(?:^|(?<=[.!?*\")>…。\uff01\uff1f]))[ \t]{0,4}"
    header = rf"{start}[*\[<>]{{0,2}}(?:{_USER_LABELS}|{name})[*\]>]{{0,2}}(?: \([^)\n]{{1,30}}\))? ?[:\uff1a](?![()])"
    speech = rf"(?:you|{name})(?: [^.!?\"\n]{{1,40}} and)? (?:{_SPEECH})\b"
    narration = (
        rf"\"[^\"\n]{{1,300}}[,!?.]\" \*?{speech}(?! [^.!?\n]{{0,60}}\?|\?)|{start}\*?{speech}(?: \w+ly)?[,:]\*? \""
    )
    narration += rf"|\*{speech}[^*\n]{{0,200}}\*"
    return re.compile(header, re.MULTILINE), re.compile(narration, re.MULTILINE)
