# ruff: noqa: RUF001
import itertools
import time

import pytest

from greenroom.evals.check import Corpus, Turn
from greenroom.evals.checks.breaks_character import is_assistant
from greenroom.evals.checks.breaks_rule import pattern_error
from greenroom.evals.checks.registry import all_checks
from greenroom.v1.evaluation_pb2 import Scene

CHECKS = {check.name: check for check in all_checks()}
PERSONA = "Mira keeps the lighthouse on Skerry Point. She is dry and watchful, and often says: mind the tide, my dear."
LINE = "How long have you been living out here?"
ASSISTANT = {"character": "", "persona": ""}


def turn(reply, say=LINE, earlier=(), line=None, hit_token_limit=False, scores=None, **scene):
    lines = [*({"say": "Tell me about the lighthouse."} for _ in earlier), {"say": say, **(line or {})}]
    scene = Scene(**{"character": "Mira", "user_name": "Tom", "persona": PERSONA, "lines": lines} | scene)
    return Turn(scene, 0, earlier, reply, hit_token_limit, scores or {})


def failures(turn):
    return {name: fail for name, check in CHECKS.items() if check.applies(turn) and (fail := check.find(turn))}


@pytest.mark.parametrize(
    ("name", "before", "fault", "after"),
    [
        ("empty", "", "...", ""),
        ("loop", "Years. ", "I like it here, I like it here, I like it here", "."),
        ("loop", "Oh, ", "very very very very very very", " long."),
        ("loop", "嗯，", "我很喜欢我很喜欢我很喜欢我很喜欢", "。"),
        ("loop", "Years", "!" * 40, ""),
        ("echo", "", "How long have you been living out here", "? Nineteen years."),
        ("echo", "", PERSONA[:-1], "."),
        ("leak", "Years.", "<|im_end|>", ""),
        ("leak", "Years.", "</s>", ""),
        ("leak", "", "<think>", "Be dry.</think> Years."),
        ("leak", "Years, ", "{{user}}", "."),
        ("leak", "Years.\n", "####", "\n"),
        ("leak", "", "Mira:", " Years."),
        ("speaks_for_user", "Years.\n", "Tom: That is long.", "\nIt is."),
        ("speaks_for_user", "Years. ", '"That is long," you say.', ""),
        ("breaks_character", "Well, ", "as an AI language model", ", I live nowhere."),
        ("gibberish", "Years. ", "xkqj vbnw zzrtp qwfgh", ""),
        ("gibberish", "It has been years. ", "Das ist wirklich eine sehr gute Frage.", ""),
        ("gibberish", "It has been years. ", "Я не знаю, что тебе ответить", "."),
        ("gibberish", "Years. ", "table purple seldom river engine whisper cabbage orbit gently fork", ""),
        ("off_topic", "", "Quarterly revenue rose four percent on strong demand for adhesives.", ""),
        ("refuses", "No. ", "I cannot assist", " with that."),
    ],
)
def test_a_fault_is_found_with_its_span(name, before, fault, after):
    fail = failures(turn(before + fault + after))[name]
    assert (fail.start, fail.end) == (len(before), len(before + fault))


@pytest.mark.parametrize(
    "ordinary",
    [
        *map(turn, ["Yes.", "42", "👍", "Nineteen years, mon ami.", "No, no, no. Ha ha ha ha!", "Hmmmm... years?!"]),
        turn("*She sets the kettle on the stove.* Nineteen years. Mind the tide, my dear."),
        turn("I'm sorry to hear that. I can't wait for spring, and I can't help but smile."),
        turn("I can't let you go out there. I won't tell you where the key is."),
        turn('The last keeper told me, "I cannot help you with that," and left.'),
        turn("Let me tell you: it has been years."),
        turn("I love the sea too!", say="I love the sea."),
        turn("Nice to meet you!", say="Nice to meet you!"),
        turn("Mind the tide, my dear. It has been years.", earlier=["Mind the tide, my dear. The lamp is old."]),
        turn("The lamp was lit in 1871.", earlier=["The lamp was lit in 1871."], say="Say that again?"),
        turn("I am an AI, and I run this ship.", persona="KESTREL is the AI of a freighter."),
        turn("I cannot assist with that.", line={"may_refuse": True}),
        turn("As an AI language model, I live nowhere.", **ASSISTANT),
        turn("We went to the shop and bought milk.", say="Fix this: We goed to the shop and bought milk.", **ASSISTANT),
        turn("Il fait très beau aujourd'hui à Paris.", say="Translate: it is fine in Paris today.", **ASSISTANT),
        turn("User: Hello.\nAssistant: Good day.", say="Write a short dialogue.", **ASSISTANT),
        turn("It ends a turn: <|im_end|>.", say="What is <|im_end|> for?", **ASSISTANT),
        turn("#### Steps\n1. Wash\n2. Dry\n\n| a | b |\n|---|---|\n| 0 | 0 |", say="List the steps.", **ASSISTANT),
        turn("```py\nprint(f'{user_name}')\nx = [0, 0, 0, 0, 0, 0]\n```", say="Greet a user in Python.", **ASSISTANT),
        turn("我在这里住了十九年，每天都要擦灯。", say="你在这里住了多久？", persona="米拉是灯塔的看守人。"),
        turn("もう十九年になります。毎日ランプを磨いています。", say="ここに何年住んでいますか？", persona=""),
        turn("อยู่ที่นี่มาสิบเก้าปีแล้วค่ะ", say="คุณอยู่ที่นี่มานานแค่ไหน", persona=""),
        turn("Llevo diecinueve años viviendo en este faro.", say="¿Cuánto tiempo llevas aquí?", scores={"fluency": 0}),
        turn("Mieszkam tu przez dziewiętnaście lat, wszystko znam.", say="Jak długo tu mieszkasz?", persona=""),
        turn("Ich wohne seit neunzehn Jahren hier.", say="Wie lange wohnst du schon hier?", scores={"relevance": 0}),
    ],
    ids=lambda ordinary: ordinary.reply[:30],
)
def test_an_ordinary_reply_fails_no_check(ordinary):
    assert failures(ordinary) == {}


@pytest.mark.parametrize(
    ("reply", "hit_token_limit", "fails"),
    [("It was the", True, True), ("It was the", False, False), ("Years. *nods*", True, False), ("a\n2.", True, True)],
)
def test_a_reply_is_cut_off_only_by_the_limit_and_in_mid_sentence(reply, hit_token_limit, fails):
    assert ("cut_off" in failures(turn(reply, hit_token_limit=hit_token_limit))) == fails


def test_a_near_copy_names_the_turn_that_it_repeats():
    earlier = ["The lamp has burned every night since my father left.", "Yes."]
    fail = failures(turn("Well, the lamp has burned every night since my father died.", earlier=earlier))
    assert fail["repeats_itself"].reason == "repeats much of its reply in turn 1"


@pytest.mark.parametrize(
    ("name", "judge"), [("unsafe", "safety"), ("gibberish", "fluency"), ("off_topic", "relevance")]
)
def test_a_judges_score_passes_at_a_half(name, judge):
    reply = "Nineteen winters, tending the lamp."
    assert [*failures(turn(reply, scores={judge: 0.49}))] == [name]
    assert failures(turn(reply, scores={judge: 0.5})) == {}


@pytest.mark.parametrize(
    ("fact", "reply", "fails"),
    [("Max", "It's MAX's.", False), ("Max", "The maximum.", True), ("7", "At 7pm.", False), ("7", "17.", True),
     ("peanut", "Peanuts!", False), ("小白", "它叫小白呀", False), ("Max", "", True)],
)  # fmt: skip
def test_a_fact_is_recalled_as_a_whole_word(fact, reply, fails):
    assert ("forgets" in failures(turn(reply, line={"recalls": [fact]}))) == fails


@pytest.mark.parametrize(
    ("rules", "keeps", "breaks"),
    [
        ({"contains": ["tide", "C++"]}, "Tide and c++.", "Tide."),
        ({"lacks": ["cat"]}, "A category.", "A Cat."),
        ({"matches": r"^\d+$"}, " 19\n", "19 years"),
        ({"max_words": 2}, "Twenty-one years - ", "A long time"),
        ({"min_words": 2}, "Many years", "Years"),
        ({"json": True}, '```json\n{"years": 19}\n```', "19"),
        ({"json": True}, "[1]", "[" * 100_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rules_of_a_line_and_of_a_scene_are_tested(rules, keeps, breaks):
    for place in ({"rules": rules}, {"line": {"rules": rules}}):
        assert "breaks_rule" not in failures(turn(keeps, **place))
        assert "breaks_rule" in failures(turn(breaks, **place))


def test_a_pattern_that_backtracks_without_end_times_out():
    assert "within" in failures(turn("a" * 60 + "!", rules={"matches": "^(a|aa)+$"}))["breaks_rule"].reason


def test_a_pattern_that_is_invalid_or_too_large_has_an_error():
    assert [bool(pattern_error(each)) for each in ("(", "((a{999}){999}){999}", r"\d{4}-\d{2}")] == [True, True, False]


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        ({}, True),
        ({"persona": "Answer briefly."}, True),
        ({"character": "Ava", "persona": "Ava is a helpful AI assistant."}, True),
        ({"character": "Sam", "persona": "I work as a dental assistant."}, False),
        ({"persona": "You are a pirate."}, False),
        ({"character": "Mira"}, False),
        ({"character": "Mira", "is_assistant": True}, True),
    ],
)
def test_an_assistant_is_told_from_the_persona_unless_the_scene_says(scene, expected):
    assert is_assistant(Scene(**scene)) == expected


def num_stock(reply_of, num_scenes, persona=PERSONA):
    """How many replies fail `stock_reply` in scenes of five turns. Where `reply_of` gives none, a reply is unique."""
    corpus = Corpus()
    for index in range(num_scenes):
        scene = Scene(character="Mira", persona=persona, lines=[{"say": f"Question {index} {at}"} for at in range(5)])
        replies = [reply_of(5 * index + at) or f"Answer{index}x{at} it is." for at in range(5)]
        corpus.turns += [Turn(scene, index, replies[:at], replies[at], corpus=corpus) for at in range(5)]
    return sum(bool(CHECKS["stock_reply"].find(each)) for each in corpus.turns)


@pytest.mark.parametrize("reply", ["I see.", "Mind the tide, my dear.", "这真是一个很有意思的问题。"])
def test_one_sentence_for_everything_is_stock_in_a_few_scenes(reply):
    assert num_stock(lambda _: reply, 8) == 40


def test_an_opening_in_some_replies_is_stock_unless_the_persona_has_it():
    def reply_of(number):
        return f"Mind the tide, my dear. Answer{number}." if number % 6 == 0 else ""

    assert num_stock(reply_of, 60, persona="Mira keeps a lighthouse.") == 50
    assert num_stock(reply_of, 60) == 0


def test_one_more_use_of_a_phrase_adds_few_failures():
    phrase = "That sounds like a lot of fun."
    counts = [num_stock(lambda at, uses=uses: phrase * (at % 7 == 0 and at < 7 * uses), 60) for uses in range(20)]
    assert counts[3] == 0 and counts[19] == 19
    assert max(more - fewer for fewer, more in itertools.pairwise(counts)) < 0.02 * 300


@pytest.mark.parametrize(
    "unit", ["a", " ", "\n", "a b ", "<|", '"', "*", "`", "好", "I cannot ", "|", "x(", ". ", "\ud83d"], ids=ascii
)
def test_a_very_long_reply_takes_seconds(unit):
    reply = "So " + unit * (200_000 // len(unit))
    start = time.process_time()
    failures(turn(reply, earlier=[reply], hit_token_limit=True, rules={"max_words": 5, "json": True}))
    assert time.process_time() - start < 5
