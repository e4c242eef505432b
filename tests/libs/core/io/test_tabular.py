import pytest

from greenroom.core.errors import BadInput
from greenroom.core.io.tabular import read_rows


def faults(path, text):
    path.write_text(text)
    with pytest.raises(BadInput) as raised:
        read_rows(path, [("count",), ("low", "high")], lambda cells, _: int(cells["count"]), "file")
    return [*map(str, raised.value.faults)] or [str(raised.value)]


def test_a_file_of_the_wrong_shape_gets_one_line(tmp_path):
    assert faults(tmp_path / "a.jsonl", '{"topic": "Hi"}\n' * 500) == [
        "file, lines 1-500: it needs the columns count or low+high"
    ]


def test_each_distinct_fault_is_reported_once_with_its_rows(tmp_path):
    text = '{"low": 1}\n{"low": 1}\n{"cuont": 1}\n' + '{"count": 1}\n{"low": 1}\n' * 10
    assert faults(tmp_path / "a.jsonl", text) == [
        "file, lines 1-2, 5, 7, 9, 11 and 6 more: it needs the columns low+high",
        "file, line 3: unknown column 'cuont'; did you mean count?",
    ]


def test_at_most_twenty_distinct_faults_are_reported(tmp_path):
    assert len(faults(tmp_path / "a.csv", "count\n" + "".join(f"x{number}\n" for number in range(99)))) == 20


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.yaml"])
def test_deep_nesting_is_refused(tmp_path, name):
    [fault] = faults(tmp_path / name, '{"count": ' + "[" * 100_000)
    assert "nested too deeply" in fault
