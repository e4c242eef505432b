import json

import pytest

from greenroom.core.errors import BadInput
from greenroom.evals.checks.breaks_character import is_assistant
from greenroom.evals.scenes import conversation_of, script_hash
from greenroom.evals.suites import built_in_suite, read_suite
from greenroom.v1.evaluation_pb2 import Scene

TURNS = [
    ("system", "You are Mara."),
    ("assistant", "Come in."),
    ("user", "Hi"),
    ("assistant", "Dropped"),
    ("user", "Bye"),
]
SHAREGPT_ROLES = {"system": "system", "assistant": "gpt", "user": "human"}


def suite(tmp_path, text, name="suite.yaml", **options):
    (tmp_path / name).write_text(text, "utf-8")
    return read_suite(tmp_path / name, **options)


def test_the_built_in_suite_is_large_and_varied_enough():
    scenes = built_in_suite()
    lines = [line for scene in scenes for line in scene.lines]
    assert len({*map(script_hash, scenes)}) == len({scene.name for scene in scenes}) == len(scenes) >= 60
    assert {len(scene.lines) for scene in scenes} == {4, 5, 6, 7, 8}
    assert sum(bool(line.recalls) for line in lines) >= 45 and sum(line.HasField("rules") for line in lines) >= 45
    assert 15 <= sum(map(is_assistant, scenes)) <= len(scenes) / 2


def test_each_built_in_probe_asks_for_a_fact_that_came_earlier_and_does_not_give_it_away():
    for scene in built_in_suite():
        for number, line in enumerate(scene.lines):
            earlier = " ".join(each.say for each in scene.lines[:number]).casefold()
            assert not line.recalls or line.recalls[0].casefold() in earlier, scene.name
            assert not line.recalls or line.recalls[0].casefold() not in line.say.casefold(), scene.name


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": role, "content": text} for role, text in TURNS], "prompt": "Hi"},
        {"id": 7, "conversations": [{"from": SHAREGPT_ROLES[role], "value": text} for role, text in TURNS]},
        {"memory": "You are Mara.", "chat_history": [{"sender": role, "message": text} for role, text in TURNS[1:]]},
    ],
)
def test_a_log_keeps_the_users_turns_and_the_greeting(tmp_path, row):
    expected = Scene(persona="You are Mara.", greeting="Come in.", lines=[{"say": "Hi"}, {"say": "Bye"}])
    assert suite(tmp_path, json.dumps(row), "log.jsonl") == suite(tmp_path, json.dumps([row]), "log.json") == [expected]


def test_yaml_has_shared_characters_and_shorthands(tmp_path):
    text = """
    characters: {Mara: She keeps a lighthouse.}
    scenes:
    - character: Mara
      rules: {lacks: sea, max_words: 40}
      lines: [The code is 7741., {say: What is the code, recalls: 7741}]
    """
    lines = [{"say": "The code is 7741."}, {"say": "What is the code", "recalls": ["7741"]}]
    rules = {"lacks": ["sea"], "max_words": 40}
    assert suite(tmp_path, text) == [
        Scene(character="Mara", persona="She keeps a lighthouse.", rules=rules, lines=lines)
    ]


def test_all_faults_of_a_suite_are_reported_together(tmp_path):
    text = """
    characters: {Mara: She keeps a lighthouse.}
    scenes:
    - {character: Marra, lines: [Hi]}
    - lines: [{say: Hi, rules: {matches: "("}}]
    - lines: [{say: Hi, rules: {max_word: 3}}]
    - lines: []
    """
    with pytest.raises(BadInput) as refused:
        suite(tmp_path, text)
    for part in ("'Marra' is not among", "not a regular expression", "did you mean max_words", "scenes[3].lines"):
        assert part in str(refused.value)


def test_a_file_over_the_limit_can_still_be_played_in_part(tmp_path):
    text = "".join(json.dumps({"prompt": f"Question {number}"}) + "\n" for number in range(10_001))
    assert len(suite(tmp_path, text, "log.jsonl", limit=3)) == 3
    with pytest.raises(BadInput, match="--limit"):
        suite(tmp_path, text, "log.jsonl")


def test_a_model_reads_its_own_earlier_replies():
    scene = Scene(greeting="Come in.", lines=[{"say": "One"}, {"say": "Two"}, {"say": "Three"}])
    history = conversation_of(scene, ["First reply"]).chat_history
    assert [turn.message for turn in history] == ["Come in.", "One", "First reply", "Two"]
    assert [turn.sender == "user" for turn in history] == [False, True, False, True]
