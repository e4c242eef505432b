"""The check for a character that speaks as an assistant or a language model."""

import re

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.text import cached, lowered, quoted
from greenroom.v1.evaluation_pb2 import Scene

# All patterns read text in lower case.
_ASSISTANT_PERSONA = re.compile(
    r"\b(?:(?:ai|virtual|digital|helpful|harmless|honest|coding|programming|writing|chat|voice|support|general|purpose"
    r"|smart)"
    r"(?:,? \w+){0,2} assistant|(?:you are|you're) (?:an?|the) (?:[\w-]+,? ){0,3}assistant"
    r"|assistant (?:that|who|which|for) "
    r"|language model|llm\b|chat ?bot|chatgpt|(?:support|service|help|helpful) (?:bot|ai)\b|(?:you are|you're) an ai\b)"
    r"|助手|アシスタント"
)
_INSTRUCTIONS = re.compile(
    r"\s*(?:you )?(?:answer|respond|reply|be|always|never|help|keep|use|write|translate|summari[sz]e)\b"
)
_ROLE = re.compile(r"\b(?:you are|you're|character|role|pretend|act as|play|as an?)\b")
_ASSISTANT_NAMES = frozenset({"", "assistant", "ai", "bot", "ai assistant", "chatbot", "chatgpt", "gpt", "model"})
_MACHINE_PERSONA = re.compile(
    r"\b(?:ai|a\.i|robot|android|droid|artificial intelligence|automaton|hologram|cyborg|(?:ship|station)'s computer"
    r"|(?:navigation|onboard|computer|operating) system)\b"
)
_I_AM = (
    r"\b(?:as|being|i'm|i am)(?: (?:just|only|merely|simply|actually|really|still))? (?:an?|your)(?: [\w-]+,?){0,2}? "
)
_NO_JOB_TITLE = r"\b(?! (?:research|engineer|developer|enthusiast|expert|scientist|student|ethic|artist|fan|special))"
_LANGUAGE_MODEL = re.compile(
    rf"{_I_AM}(?:language model|llm|chat ?bot"
    rf"|(?:ai|virtual|digital|helpful|text-based) (?:assistant|model)){_NO_JOB_TITLE}"
    r"|\b(?:i'm|i am|my name is) (?:chatgpt|gpt-?\d|smollm|qwen|open ?assistant)"
    r"|\b(?:trained|developed|created|made|built) by "
    r"(?:openai|anthropic|hugging ?face|meta ai|google deepmind|alibaba|mistral)"
    r"|\bmy (?:training data|(?:knowledge|training) cut-?off|last (?:knowledge|training) update)"
    r"|\b(?:openai|anthropic)'s (?:\w+ ){0,2}(?:polic|guideline)"
    r"|\bi (?:can't|cannot|won't|am unable to|'m unable to) (?:continue (?:this|the|with this) |engage in )?role-?play"
    r"|[(\[]ooc\b"
    r"|\b(?:soy|como) un modelo de lenguaje|\b(?:suis un|tant que) modèle de lang"
    r"|\b(?:als|bin ein) (?:ki-)?sprachmodell"
    r"|\b(?:как|я) языковая модель|(?:作为|我是|我只是)一?个?.{0,6}(?:语言模型|ai助手|智能助手)"
    r"|言語モデル(?:として|です|なので)|언어 모델(?:로서|입니다)"
)
_MACHINE = re.compile(
    rf"{_I_AM}(?:ai|a\.i|artificial intelligence|computer program|(?:software|machine learning) (?:program|model)"
    rf"|bot){_NO_JOB_TITLE}"
    r"|\b(?:i'm|i am) (?:(?:just|only) an? (?:program|machine|assistant|algorithm)[,.]"
    r"|not (?:a real person|(?:a )?real human|(?:a )?human(?=[,.])|a human being))"
    r"|\bi (?:don't|do not|can't|cannot) (?:actually |really )?(?:have|possess|experience) (?:any |a |real )?"
    r"(?:personal (?:opinion|experience|feeling|preference|belief|memor|emotion)"
    r"|physical (?:body|form|presence)|(?:feelings|emotions)(?:,| or| and| like)|access to real-time"
    r"|the ability to (?:feel|taste|browse|experience))"
    r"|\b(?:i'm|i am|i was) (?:not )?(?:programmed|designed) to\b|\bmy programming (?:does|prevents|won't|only)"
    r"|\bhow (?:can|may) i assist you today"
    r"|\b(?:i'm|i am) here to (?:assist (?:you )?with|help (?:you )?with any|provide information"
    r"|answer (?:any|your) questions)"
    r"|\bas an assistant,|\banything else i can assist you with|\b(?:soy|como) una (?:ia|inteligencia artificial)\b"
    r"|\b(?:suis une |tant qu')(?:ia|intelligence artificielle)\b"
    r"|\b(?:als|bin eine) ki\b|(?:作为|我是|我只是)一?个?(?:ai|人工智能)|私はai|aiとして"
)


def is_assistant(scene: Scene) -> bool:
    """Whether the model plays an assistant, and so has no character to break."""
    if scene.HasField("is_assistant"):
        return scene.is_assistant
    persona, is_unnamed = lowered(scene.persona), scene.character.strip().lower() in _ASSISTANT_NAMES
    has_no_role = not persona.strip() or bool(_INSTRUCTIONS.match(persona) and not _ROLE.search(persona))
    return (is_unnamed and has_no_role) or _describes_assistant(persona)


@cached
def _describes_assistant(persona: str) -> bool:
    return bool(_ASSISTANT_PERSONA.search(persona))


@check(
    "Speaks as an assistant or a language model where the character is none",
    applies=lambda turn: turn.has_words and not is_assistant(turn.scene),
)
def breaks_character(turn: Turn) -> Fail | None:
    """A robot or a ship's computer may say that it is a machine, but not that it is a language model."""
    text = lowered(turn.reply)
    match = _LANGUAGE_MODEL.search(text)
    if not match and (match := _MACHINE.search(text)) and _MACHINE_PERSONA.search(lowered(turn.scene.persona)):
        return None
    return Fail(f"speaks as an AI: {quoted(turn.reply[match.start() : match.end()])}", *match.span()) if match else None
