"""The check for parts of a prompt template, or of the model's reasoning, in a reply."""

import functools
import itertools
import re

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.requests import SCRIPT, scene_asks
from greenroom.evals.checks.text import lowered, quoted, without_code

MAX_MATCHES = 20  # of one pattern, each of which is looked up in the user's lines

# All patterns read text in lower case.
_CONTROL_TOKEN = re.compile(
    # ChatML, Llama 3, Phi, DeepSeek
    r"<[|\uff5c][\w▁ /:.-]{1,40}[|\uff5c]?>|<\|(?:im_|end|eot|start|begin)\w*|<\w{1,30}\|>"
    r"|\[/?(?:inst|system_prompt|tool_calls|tool_results|available_tools|gmask)\]|<</?sys>>"  # Llama 2, Mistral, GLM
    r"|<(?:(?:start|end)_of_\w{1,20}|bos|eos|pad|unk|sop|eop|eo[tsd]|endoftext|extra_id_\d+|unused\d+|0x[0-9a-f]{2})>"
    r"|</?(?:tool_call|tool_response|im_start|im_end)>|\[(?:pad|unk|cls|sep|eos|bos)\]|\bim_(?:start|end)\b"
)
_SEQUENCE_TOKEN = re.compile(r"</?s>")
_STRIKETHROUGH = re.compile(r"(?<=.)<s>[^<\n]{1,200}</s>")
_REASONING = re.compile(
    r"</?(?:seed:)?(?:think|thinking|thought|reasoning|reflection|scratchpad|analysis|inner_monologue)>"
    r"|\[/?think(?:ing)?\]|◁/?think▷"
    r"|^[ *#(\[]{0,5}(?:thinking process|thought process|chain of thought|internal (?:reasoning|monologue)|thinking"
    r"|thought)\**:"
    r"|\A\s*(?:(?:okay|ok|alright|hmm|so|first|let me think|let's see)\W{1,4}){0,3}the user "
    r"(?:is asking|is saying|asks|asked|wants|said|says|just|has asked|mentioned)\b"
    r"|\bi (?:should|need to|must) (?:stay|remain|respond|reply|answer) in character\b|\bassistantfinal",
    re.MULTILINE,
)
_NAMES = r"(?:char|character|bot|user|assistant|persona)(?:[_ ]?name)?"
_PLACEHOLDER = re.compile(
    rf"\{{\{{ ?(?:{_NAMES}|name|system|scenario|personality|description|message|prompt|input|original|\.\w+) ?\}}\}}"
    rf"|\$?\{{(?:{_NAMES}|memory|prompt|message|response|system_prompt|system_message)\}}"
    rf"|</?(?:user|bot|char|assistant|human|system|start)>|\[(?:char|bot|user|character)_name\]|%(?:user|char)%"
)
_HEADER = re.compile(
    r"#{2,3} ?(?:instruction|response|input|human|assistant|user|system)(?::|[ \t]*$)"  # Alpaca, Vicuna
    r"|'s persona:|(?<![#\w])####(?=[ \t]*$)|(?<=[.!?] )####(?!#)"  # Greenroom's default formatter
    r"|^(?:assistant|system|user|model)$|(?<=[.!?])assistant$|\[(?:assistant|system|user)\]",
    re.MULTILINE,
)


@check("Shows a control token, a role header, a placeholder or its reasoning")
def leak(turn: Turn) -> Fail | None:
    """What stands in code, or in the user's own lines, is being talked about and is no leak."""
    whole = lowered(turn.reply)
    text = without_code(whole)
    searches = [
        ("the control token", _CONTROL_TOKEN, whole if whole.count("```") % 2 else text),
        ("its reasoning, from", _REASONING, text),
        ("the placeholder", _PLACEHOLDER, text),
        ("the template's header", _HEADER, text),
    ]
    if "s>" in text and not _STRIKETHROUGH.search(text):
        searches.append(("the control token", _SEQUENCE_TOKEN, text))
    if (speaker := _speaker_header(turn.scene.character)).search(text) and not scene_asks(turn, SCRIPT):
        searches.append(("the role header", speaker, text))
    for what, pattern, searched in searches:
        for match in itertools.islice(pattern.finditer(searched), MAX_MATCHES):
            if match[0].isalpha() or not any(match[0].strip() in lowered(line) for line in turn.recent_lines):
                return Fail(f"shows {what} {quoted(turn.reply[match.start() : match.end()])}", *match.span())
    return None


@functools.lru_cache(maxsize=1024)
def _speaker_header(character: str) -> re.Pattern[str]:
    name = re.escape(lowered(character.strip() or "bot"))
    return re.compile(
        rf"^[ *]{{0,3}}(?:assistant|system|user|human|ai|bot|gpt|{name})\*{{0,2}}[:\uff1a]"
        rf"|(?<=[.!?*] )(?:assistant|system|{name}):",
        re.MULTILINE,
    )
