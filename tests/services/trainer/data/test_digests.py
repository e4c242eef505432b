"""A job's id and its validation split follow from its rows, so neither may change between releases."""

import pytest

from greenroom.core.names import fingerprint
from greenroom.trainer.data import rows
from tests.support.training import write_rows

SYSTEM, USER = {"role": "developer", "content": " Be kind. "}, {"role": "User", "content": "Hi\r\nthere é"}
BOT, WORSE = {"role": "assistant", "content": "Hello "}, {"role": "model", "content": "Go"}
SHAPES = {
    "text": {"text": " Once\r\nupon ", "system": "Unused", "bot_name": " Mira"},
    "messages": {"messages": [SYSTEM, USER, BOT, USER, WORSE, USER], "prompt": "Unused", "label": "True"},
    "sharegpt": {"messages": [{"From": "human", "value": 2}, {"from": "gpt", "value": True}], "label": 1},
    "weights": {"messages": [USER, BOT | {"weight": 0}, USER, BOT | {"masked": "no"}, USER, BOT | {"train": False}]},
    "parts": {
        "messages": [USER, BOT | {"content": [{"type": "text", "text": "A\r\n"}, {"type": "text", "text": "b"}]}]
    },
    "cell": {"messages": repr([USER, BOT]), "user_name": "Jo", "conversation_id": 7},
    "labelled": {"prompt": [SYSTEM, USER], "completion": " Hello", "label": "bad", "messages": None},
    "alpaca": {
        "instruction": "Say",
        "input": " Hi",
        "output": 4.5,
        "system_prompt": "Be kind",
        "history": '[["A", "B "]]',
    },
    "question": {"question": "Hi", "answer": [BOT, USER], "system": "Be kind", "text": "Unused"},
    "pair": {"input": "Hi", "chosen": "Hello", "rejected": ""},
    "pair of texts": {"chosen": "Q: Hi\nA: Sorry", "rejected": "Q: Hi\nA: So"},
    "pair of chats": {"prompt": [SYSTEM], "chosen": [USER, BOT], "rejected": [USER, WORSE]},
    "reworded pair": {"prompt": "Hey", "chosen": [USER, BOT], "rejected": [USER, WORSE]},
    "pair after context": {"prompt": "Hi", "chosen": [BOT | {"weight": 0}, USER, BOT], "rejected": [USER, WORSE]},
}
# The start of each row's digest, and of the hash of its prompt, as the last release computed them.
RELEASED = {
    "text": ("688009ce4566", "ba768b331fd8"),
    "messages": ("d4f787986bcc", "19a415d5b364"),
    "sharegpt": ("c126c1603fb7", "1921b61dde07"),
    "weights": ("4713bfb834db", "5601d79e83a9"),
    "parts": ("9a8938b80fd7", "868c502da4ea"),
    "cell": ("3feaa82f5e2f", "868c502da4ea"),
    "labelled": ("279515f147a5", "19a415d5b364"),
    "alpaca": ("9e67a839ba86", "25356eb22a08"),
    "question": ("732dc61b9aed", "8bd3e9125aca"),
    "pair": ("17a4b06aa8a2", "4828904061cf"),
    "pair of texts": ("a4aaa62c1e57", "9e8cbb2f5ac0"),
    "pair of chats": ("30b6deb88c4f", "19a415d5b364"),
    "reworded pair": ("dc8ab4dac7f7", "868c502da4ea"),
    "pair after context": ("ce9d40e6ba4a", "4828904061cf"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_row_has_the_digest_and_the_split_key_of_the_last_release(tmp_path, shape):
    [row], _ = rows.read(write_rows(tmp_path / "rows.jsonl", [SHAPES[shape]]), "rows.jsonl")
    assert (rows.digest([row])[:12], fingerprint(row.prompt)[:12]) == RELEASED[shape]
