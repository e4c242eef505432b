import json

import pytest

from greenroom.core.errors import BadInput
from greenroom.prompts.conversations import read_prompts


def turns(path, text):
    path.write_bytes(text.encode())
    return [[(turn.sender, turn.message) for turn in own.chat_history] for own in read_prompts(path)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"prompt": "Hi, you"}\n\n{"prompt": "Why?"}\n'),
        ("a.json", '[{"question": "Hi, you"}, {"question": "Why?"}]'),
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
