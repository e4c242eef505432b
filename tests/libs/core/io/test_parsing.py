import pytest

from greenroom.core.errors import BadInput
from greenroom.core.io.parsing import read_document

LAUGHS = "".join(f"- &n{level} [{', '.join([f'*n{level - 1}'] * 9)}]\n" for level in range(1, 12))


@pytest.mark.parametrize(
    "text",
    [
        "- &t {sender: user, message: " + "a" * 10_000 + "}\n" + "- *t\n" * 1000,
        "- &n0 a\n" + LAUGHS,
        "- &t {" + ", ".join(f"k{n}: v" for n in range(200)) + "}\n" + "- {<<: *t}\n" * 1000,
    ],
    ids=["a long text", "nested lists", "merge keys"],
)
def test_aliases_cannot_stand_for_more_than_a_file_may_hold(tmp_path, text):
    (tmp_path / "big.yaml").write_text(text)
    with pytest.raises(BadInput, match="aliases stand for more than the limit"):
        read_document(tmp_path / "big.yaml")


def test_aliases_within_the_limit_are_written_out(tmp_path):
    (tmp_path / "cast.yaml").write_text("- &mira {memory: A keeper.}\n- {<<: *mira, prompt: A storm.}")
    assert read_document(tmp_path / "cast.yaml")[1] == {"memory": "A keeper.", "prompt": "A storm."}


@pytest.mark.parametrize("name", ["text.json", "text.yaml"])
def test_a_whole_emoji_is_read_and_half_of_one_is_refused_with_its_place(tmp_path, name):
    (tmp_path / name).write_text('{"message": "Hello \\ud83d\\ude42"}')
    assert read_document(tmp_path / name) == {"message": "Hello 🙂"}
    (tmp_path / name).write_text('{"message": "Hello \\ud83d"}')
    with pytest.raises(BadInput, match=r"Hello .* half of a character"):
        read_document(tmp_path / name)
