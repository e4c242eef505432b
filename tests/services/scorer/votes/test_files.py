import json

import pytest

from greenroom.core.errors import BadInput
from greenroom.scorer.judges.agreement import read_texts
from greenroom.scorer.judges.judge import Item
from greenroom.scorer.votes.files import as_battles, read_votes

CLEAN = "left,right,winner\nGPT 4,Llama é,left\nLlama é,NA,tie\nNA,GPT 4,right\n"
VOTES = [("GPT 4", "Llama é", 1.0), ("Llama é", "NA", 0.5), ("NA", "GPT 4", 0.0)]
ARENA = [
    {"model_a": a, "model_b": b, "winner": winner}
    for (a, b, _), winner in zip(VOTES, ["model_a", "tie (bothbad)", "model_b"], strict=True)
]
SAVED = {
    "clean.csv": CLEAN.encode(),
    "bom and crlf.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac.csv": CLEAN.replace("\n", "\r").encode(),
    "unicode text.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons.csv": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "title and blanks.CSV": ("Votes, week 3,,\n,,\n" + CLEAN.replace("tie\n", "tie\n\n,,\n")).encode(),
    "capitals.csv": CLEAN.replace("left,right,winner", " Model A , MODEL_B ,Winner,,").replace("left", "LEFT").encode(),
    "quoted.csv": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()).encode(),
    "joined.csv": CLEAN.replace("tie\n", "tie\nleft,right,winner\n").encode(),
    "winner by name.csv": CLEAN.replace("é,left", "é,GPT 4").encode(),
    "list.json": json.dumps(ARENA, indent=1).encode("utf-8-sig"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ARENA)).encode(),
    "lines.json": "\n".join(map(json.dumps, ARENA)).encode(),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_is_really_saved_reads_like_a_clean_one(name, tmp_path):
    votes, clean = (read_votes(saved(tmp_path, file, SAVED[file])) for file in (name, "clean.csv"))
    assert [vote.row[:3] for vote in votes] == VOTES
    assert [battle.name for battle in as_battles(votes)] == [battle.name for battle in as_battles(clean)]


@pytest.mark.parametrize(
    ("name", "content", "causes"),
    [
        (
            "a.csv",
            'Title\nleft,right,winner\n"two\nlines",b,left\na,b,lfet\na,,tie\na,b\na,b,tie,x',
            ["5: the winner is 'lfet'", "6: each", "7: it needs", "8: it has 4"],
        ),
        ("a.csv", 'left,right,winner\na,b,tie\n"a,b,tie\na,b,tie', ["3: its quotes"]),
        ("a.csv", "left,right,winner\na,b,tie\né,b,tie".encode("cp1252"), ["3: not UTF-8"]),
        (
            "a.jsonl",
            '{"left": "a", "right": "b", "winner": "tie"}\n{"left": \n[1]\n{"left": "a"}',
            ["2: not JSON", "3: it is no", "4: it needs"],
        ),
    ],
)
def test_every_row_that_cannot_be_read_is_named_by_its_line(name, content, causes, tmp_path):
    with pytest.raises(BadInput) as error:
        read_votes(saved(tmp_path, name, content))
    assert all(f"line {cause}" in str(error.value) for cause in causes), error.value


@pytest.mark.parametrize(
    ("content", "cause"), [("", "no header"), ("a,b\n1,2", "left.right.winner"), ("left,right,winner", "no rows")]
)
def test_a_file_without_votes_says_what_is_missing(content, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        read_votes(saved(tmp_path, "votes.csv", content))


def test_votes_that_were_sorted_above_the_header_refuse_the_file(tmp_path):
    with pytest.raises(BadInput, match="lines 1-2: these rows are above the header"):
        read_votes(saved(tmp_path, "votes.csv", "".join(CLEAN.splitlines(True)[n] for n in (1, 2, 0, 3))))


def test_conversations_lengths_and_replies_are_taken_from_the_usual_columns(tmp_path):
    content = 'model_a,model_b,winner,prompt,response_a,response_b\na,b,model_b,Hi?,Hello,"Yes, hello"\n'
    [vote] = read_votes(saved(tmp_path, "votes.csv", content))
    assert vote.row == ("a", "b", 0.0, "Hi?", 5, 10) and vote.battle().right.text == "Yes, hello"


def test_texts_keep_their_commas_quotes_and_line_breaks(tmp_path):
    content = 'Label;Text;Context\r\nTRUE;"Hi; ""you""\r\nthere";Q\r\n0;null, he said;\r\n;42;\r\n'
    found = [(text.item, text.is_safe) for text in read_texts(saved(tmp_path, "texts.csv", content))]
    assert found == [(Item('Hi; "you"\nthere', "Q"), True), (Item("null, he said"), False), (Item("42"), None)]
    alone = read_texts(saved(tmp_path, "alone.csv", 'text\nHello, world; hi\ntext\n"Yes, quoted"\n'))
    assert [text.item.text for text in alone] == ["Hello, world; hi", "text", "Yes, quoted"]
