import json

import pytest

from greenroom.core.errors import BadInput
from greenroom.prompts.conversation_shapes import SHAPES, split_at_first_reply
from greenroom.prompts.conversations import read_conversation, read_conversations, read_prompts, read_training_rows

HI = [{"sender": "user", "message": "Hi"}]


def turns(path, text):
    """The turns of each conversation, on which both readers must agree."""
    path.write_bytes(text.encode())
    assert read_prompts(path) == read_conversations(path)
    return [[(turn.sender, turn.message) for turn in each.chat_history] for each in read_prompts(path)]


def saved(folder, *rows):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "a.jsonl"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"prompt": "Hi, you"}\n\n{"prompt": "Why?"}\n'),
        ("a.json", '[{"question": "Hi, you"}, {"question": "Why?"}]'),
        ("a.yaml", '- prompt: Hi, you\n- chat_history: [{sender: user, message: "Why?"}]'),
        ("a.jsonl", '{"messages": [{"from": "human", "value": "Hi, you"}]}\n{"input": "Why?", "output": "So."}'),
        ("a.csv", 'text\n"Hi, you"\nWhy?\n'),
        ("a.csv", "\ufeffOur prompts;\r\nID;Prompt\r\n1;Hi, you\r\n;\r\n2;Why?\r\n"),
    ],
)
def test_prompts_read_the_same_however_they_were_saved(tmp_path, name, text):
    assert turns(tmp_path / name, text) == [[("user", "Hi, you")], [("user", "Why?")]]


def test_an_instruction_keeps_its_input(tmp_path):
    assert turns(tmp_path / "a.csv", "instruction,input\nTranslate.,Bonjour\n") == [[("user", "Translate.\n\nBonjour")]]


def test_messages_end_at_the_users_last_turn_and_the_system_is_the_memory(tmp_path):
    said = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("User", "Why?"), ("assistant", "So.")]
    row = json.dumps({"messages": [{"role": role, "content": text} for role, text in said]})
    assert turns(path := tmp_path / "a.jsonl", row) == [[("user", "Hi"), ("assistant", "Hello"), ("user", "Why?")]]
    assert read_prompts(path)[0].memory == "Be brief."


def test_a_row_with_no_prompt_is_named_by_its_line(tmp_path):
    with pytest.raises(BadInput, match=r"line 3.*its prompt is empty"):
        turns(tmp_path / "a.csv", "id,prompt\n1,Hi\n2,\n")


def test_a_prompt_beside_a_persona_is_the_scene_except_in_a_file_of_prompts(tmp_path):
    path = saved(tmp_path, {"memory": "A keeper.", "prompt": "A storm."})
    assert (read_conversation(path).prompt, [*read_conversation(path).chat_history]) == ("A storm.", [])
    assert read_prompts(path)[0].chat_history[0].message == "A storm."


def test_a_misspelt_key_is_refused_and_a_fault_of_many_turns_is_reported_once(tmp_path):
    rows = [{"memmory": "A keeper.", "chat_history": HI}, {"chat_history": [{"sender": "user"}] * 30}]
    with pytest.raises(BadInput) as raised:
        read_conversations(saved(tmp_path, *rows))
    misspelt, incomplete = (fault.description for fault in raised.value.faults)
    assert "did you mean memory?" in misspelt and incomplete.startswith("chat_history[0].message")


def test_one_conversation_may_span_lines_and_several_are_refused(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"chat_history": HI}, indent=2))
    assert read_conversation(tmp_path / "a.json").chat_history[0].message == "Hi"
    with pytest.raises(BadInput, match="has 2 conversations"):
        read_conversation(saved(tmp_path, {"chat_history": HI}, {"chat_history": HI}))


def test_a_file_over_the_limit_is_refused_unless_its_start_is_enough(tmp_path):
    path = saved(tmp_path, *[{"memory": "a" * 2**20}] * 13)
    assert len(read_conversations(path, enough_bytes=2**21)) == 2
    with pytest.raises(BadInput, match="over 12 MiB"):
        read_conversations(path)
    with pytest.raises(BadInput, match="over the limit of 8 MiB"):
        read_conversation(path)


def test_a_registered_shape_serves_both_prompts_and_training(tmp_path, monkeypatch):
    monkeypatch.setitem(SHAPES, ("dialog",), lambda cells, key: split_at_first_reply(cells.messages(key, "user"), key))
    said = [("human", "Hi"), ("gpt", "Hello"), ("human", "Why?"), ("gpt", "So.")]
    path = saved(tmp_path, {"dialog": [{"from": role, "value": text} for role, text in said]})
    assert [turn.message for turn in read_conversation(path).chat_history] == ["Hi", "Hello", "Why?"]
    [row] = read_training_rows(path, "", print)
    assert (row.prompt, row.replies[0][-1]) == ((("user", "Hi"),), ("assistant", "So."))
