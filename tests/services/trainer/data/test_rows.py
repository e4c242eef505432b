import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from greenroom.core.errors import BadInput
from greenroom.trainer.data import rows
from tests.support.training import FACTS, write_rows

USER, BOT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
WORSE = {"role": "assistant", "content": "Go"}
TURNS = [{"sender": "user", "message": "Hi"}, {"sender": "Mira", "message": "Hello"}]
HI, HELLO, GO = (("user", "Hi"),), (("assistant", "Hello"),), (("assistant", "Go"),)


def read(tmp_path, *items):
    return rows.read(write_rows(tmp_path / "rows.jsonl", items), "rows.jsonl")[0]


@pytest.mark.parametrize(
    ("row", "prompt", "replies"),
    [
        ({"text": "Once upon"}, "", ("Once upon",)),
        ({"messages": [USER, BOT, USER]}, HI, (HELLO,)),
        ({"messages": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}, HI, (HELLO,)),
        ({"prompt": "Hi", "completion": " Hello"}, HI, (HELLO,)),
        ({"prompt": [USER], "completion": [BOT]}, HI, (HELLO,)),
        ({"input": "Hi", "output": "Hello", "text": "ignored"}, HI, (HELLO,)),
        ({"input": 2, "output": 4.5}, (("user", "2"),), ((("assistant", "4.5"),),)),
        ({"instruction": "Hi", "input": "", "output": "Hello"}, HI, (HELLO,)),
        ({"instruction": "Say", "input": "Hi", "output": "Hello"}, (("user", "Say\n\nHi"),), (HELLO,)),
        ({"system": "Be kind", "input": "Hi", "output": "Hello"}, (("system", "Be kind"), *HI), (HELLO,)),
        ({"prompt": "Hi", "chosen": "Hello", "rejected": "Go"}, HI, (HELLO, GO)),
        ({"prompt": [USER], "chosen": [BOT], "rejected": [WORSE]}, HI, (HELLO, GO)),
        ({"prompt": "Hi", "chosen": [USER, BOT], "rejected": [USER, WORSE]}, HI, (HELLO, GO)),
        ({"question": "Hi", "chosen": "Hello", "rejected": "Go"}, HI, (HELLO, GO)),
        ({"instruction": "A", "input": "B", "chosen": "Hello", "rejected": "Go"}, (("user", "A\n\nB"),), (HELLO, GO)),
        ({"messages": repr([USER, BOT])}, HI, (HELLO,)),
        ({"chosen": [USER, BOT], "rejected": [USER, WORSE]}, HI, (HELLO, GO)),
        ({"memory": "Be kind", "chat_history": TURNS}, (("system", "Be kind"), *HI), (HELLO,)),
        ({"chat_history": "unused", "question": "Hi", "answer": "Hello"}, HI, (HELLO,)),
        ({"input": "Hi", "output": '[{"message": 1}]'}, HI, ((("assistant", '[{"message": 1}]'),),)),
        ({"chosen": "Q: Hi\nA: Sorry", "rejected": "Q: Hi\nA: So"}, "Q: Hi\nA:", (" Sorry", " So")),
    ],
)
def test_every_format_is_read(tmp_path, row, prompt, replies):
    (found,) = read(tmp_path, row)
    assert (found.prompt, found.replies) == (prompt, replies)


@pytest.mark.parametrize(
    ("separator", "encoding", "title"),
    [(",", "utf-8", []), (";", "utf-8-sig", [["My rows"], []]), ("\t", "utf-16", [])],
)
def test_a_spreadsheet_reads_like_json_lines(tmp_path, separator, encoding, title):
    facts = [*FACTS, {"input": 'Say "é";\nthen stop', "output": "=1+1"}]
    with (tmp_path / "rows.csv").open("w", encoding=encoding, newline="") as file:
        lines = [[row["input"].replace("\n", "\r\n"), row["output"]] for row in facts]
        csv.writer(file, delimiter=separator).writerows(
            [*title, [" Input", "OUTPUT"], *lines[:2], ["", ""], *lines[2:]]
        )
    assert rows.digest(rows.read(tmp_path / "rows.csv", "")[0]) == rows.digest(read(tmp_path, *facts))


def test_lists_of_messages_come_from_parquet_json_and_cells_alike(tmp_path):
    table = [{"messages": [USER, BOT]}, {"messages": [USER, WORSE, USER, BOT]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), tmp_path / "rows.parquet")
    (tmp_path / "rows.json").write_text(json.dumps(table, indent=2))
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages"], *([json.dumps(row["messages"])] for row in table)])
    digests = {rows.digest(rows.read(tmp_path / f"rows.{kind}", "")[0]) for kind in ("parquet", "json", "csv")}
    assert digests == {rows.digest(read(tmp_path, *table))}
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "rows.parquet").read_bytes()[:-9])
    with pytest.raises(BadInput, match="not a whole Parquet file"):
        rows.read(tmp_path / "cut.parquet", "")


def test_every_faulty_row_is_named_by_its_line(tmp_path):
    faulty = {
        "output is empty": {"input": "Hi", "output": " "},
        "it needs the columns": {"topic": "Hi"},
        "no turn of the assistant's": {"messages": [USER]},
        "the role 'tool'": {"messages": [{"role": "tool", "content": "4"}]},
        "label must be true or false": {"prompt": "Hi", "completion": "Hello", "label": "maybe"},
        "rejected is missing": {"prompt": "Hi", "chosen": "Hello", "rejected": None},
        "must be text": {"input": {"a": 1}, "output": "Hello"},
        "lone surrogate": {"text": "\ud83d"},
    }
    with pytest.raises(BadInput) as raised:
        read(tmp_path, FACTS[0], *faulty.values())
    for line, (problem, fault) in enumerate(zip(faulty, raised.value.faults, strict=True), 2):
        assert fault.field == f"rows.jsonl, line {line}" and problem in fault.description


def test_labelled_rows_become_pairs_or_good_examples_and_the_rest_are_counted(tmp_path):
    cells = [("Hi", "Hello", True), ("Hi", "Go", "no"), ("Hi", "Away", 0), ("Bye", "Bye", "TRUE")]
    found = read(tmp_path, *(dict(zip(("prompt", "completion", "label"), row, strict=True)) for row in cells))
    pairs, skipped = rows.for_method(found, "dpo")
    assert [pair.replies for pair in pairs] == [(HELLO, GO), (HELLO, (("assistant", "Away"),))]
    assert skipped == [(1, "no row with their prompt has the other label (the first is line 4)")]
    good, skipped = rows.for_method(found, "sft")
    assert ([row.place for row in good], skipped[0][0]) == (["line 1", "line 4"], 2)
    with pytest.raises(BadInput, match="line 1 has one reply and no label"):
        rows.for_method(read(tmp_path, *FACTS), "simpo")


def test_no_row_above_the_header_is_dropped_silently_and_a_cell_is_no_header(tmp_path):
    def places(text):
        (tmp_path / "rows.csv").write_text(text)
        found, warnings = rows.read(tmp_path / "rows.csv", "rows.csv")
        return [row.place for row in found], warnings

    with pytest.raises(BadInput, match="lines 1-2: these rows are above the header"):
        places("apple?,red\nbanana?,yellow\ninput,output\nlime?,green")
    assert places("Fruit, 2026\ninput,output\nlime?,green") == (
        ["line 3"],
        ["line 1, above the header, was taken for a title"],
    )
    with pytest.raises(BadInput, match="no header row"):
        places("ask,reply,type\nq1,a1,text\nq2,a2,text")
