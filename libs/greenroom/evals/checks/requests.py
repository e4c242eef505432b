"""What the user asked for, where that makes a reply right which would otherwise be a fault."""

import re

from greenroom.evals.check import Turn
from greenroom.evals.checks.text import cached, lowered, word_set, words

_LANGUAGES = (
    "english|french|spanish|german|italian|portuguese|dutch|swedish|norwegian|danish|finnish|polish|czech|russian"
    "|ukrainian|greek|turkish|arabic|hebrew|persian|farsi|hindi|urdu|bengali|tamil|thai|vietnamese|indonesian|chinese"
    "|mandarin|cantonese|japanese|korean|latin|swahili|hungarian|romanian|tagalog|welsh|irish|gaelic|catalan|esperanto"
    "|klingon|elvish|sanskrit"
)
TRANSLATION = re.compile(
    rf"\b(?:translat|(?:in|into|to|speaks?|speaking|learn|learning|teach(?:es)?|practi[cs]e|some|my) (?:{_LANGUAGES})\b"
    rf"|(?:{_LANGUAGES}) (?:word|phrase|sentence|version|for|teacher|tutor|lesson|poem|song|proverb|saying|grammar"
    r"|text)"
    r"|(?:other|another|different|foreign|many|multiple|several|native|your own) (?:language|tongue)"
    r"|how (?:do|would) \w+ say"
    r"|regex|regular expression|ascii|emoticon|kaomoji|bilingual|lorem ipsum|gibberish|nonsense|cipher|base64|morse"
    r"|phonetic|password|random (?:string|word|letter|char)"
    r"|tradu[cizt]|übersetz|vertaal|перевод|перевед|ingl[eéê]s|anglais|englisch|английск)|翻[译譯訳]|英[语語文]|번역"
    r"|영어|ترجم"
)
REWRITING = re.compile(
    r"\b(?:re-?writ|rephras|paraphras|reword|revis|edit|proofread|correct|fix|improv|simplif|shorte[nr]|longer|summar"
    r"|conver|format|extract|translat|punctuat|capitali[sz]|replac|sort|arrang|reorder|expand|complet|continu|fill in"
    r"|chang|add(?:ing)?\b|includ|remov|quot|cop[yi]|make (?:it|this|that|the)|turn (?:it|this|that|the)|given"
    r"|following|below"
    r"|corrig|korrig|reescrib|réécri|исправ|перепиш)|修改|改写|改正|润色|直して|修正|고쳐"
)
REPETITION = re.compile(
    r"\b(?:repeat|(?:say|tell|read|sing|show|give|explain|was|is)\b[^.?!\n]{0,40}\b(?:again|back)"
    r"|(?:one more|\d+|three|four"
    r"|five|ten|twenty) times?|once more|remind me|recap|come again|pardon|what did you (?:just )?say|say exactly"
    r"|verbatim"
    r"|repit[ea]|répét|répèt|wiederhol|повтори)|重复|再说|もう一度|다시"
)
MANY_TIMES = re.compile(r"\b(?:repeat|(?:\d+|two|three|four|five|six|ten|twenty|hundred) times|twice|tongue.twister)")
VERSE = re.compile(
    r"\b(?:song|lyric|chorus|poem|poetry|verse|rhyme|chant|lullaby|shanty|rap\b|sing\b|villanelle|mantra)"
)
SCRIPT = re.compile(
    r"\b(?:dialog|screenplay|script\b|transcript|skit\b|faq\b"
    r"|(?:conversation|chat|exchange|interview|debate|scene) between"
    r"|(?:write|create|generate|make|draft|simulate|continue|complete|example|sample|imagine)\b[^.?!\n]{0,50}"
    r"\b(?:conversation|interview|chat|scene|play|exchange)s?\b)"
)
OPEN_TOPIC = re.compile(
    r"\b(?:(?:tell|give|write|share|know|got)\b[^.?!\n]{0,25}\b"
    r"(?:joke|riddle|story|poem|haiku|fact|quote|secret|something)"
    r"|surprise me|random|change the (?:subject|topic)|something else)"
)
LANGUAGE_LABEL = re.compile(rf"\b(?:{_LANGUAGES})\W{{0,2}}[:)]")
_PLEASANTRIES = word_set(
    """a afternoon again all and are bye care chatting day doing evening going good goodbye goodnight great have
    hello hey hi how how's is it it's later lot meet meeting morning much nice night no ok okay problem see so
    soon take talk talking thank thanks there to today too up very was welcome well what's with you you're hola
    bonjour salut hallo ciao gracias merci danke привет спасибо 你 好 谢 再 见 こ ん に ち は"""
)
_MAX_INSTRUCTION = 2000  # characters at each end of a line; a longer line is a document with its instruction at one end


@cached
def _instruction(line: str) -> str:
    return lowered(
        line if len(line) <= 2 * _MAX_INSTRUCTION else f"{line[:_MAX_INSTRUCTION]}\n{line[-_MAX_INSTRUCTION:]}"
    )


def line_asks(turn: Turn, request: re.Pattern[str]) -> bool:
    """Whether the line that the reply answers makes the request."""
    return bool(request.search(_instruction(turn.line.say)))


def scene_asks(turn: Turn, request: re.Pattern[str]) -> bool:
    """Whether the persona, the setting or one of the user's recent lines makes the request."""
    texts = (turn.scene.persona, turn.scene.setting, *turn.recent_lines)
    return any(request.search(_instruction(text)) for text in texts)


def is_pleasantry(text: str) -> bool:
    """Whether a text is only a greeting, thanks or a farewell, which has few natural answers."""
    return _PLEASANTRIES.issuperset(words(text))
