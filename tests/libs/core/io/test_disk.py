import os

import pytest

from greenroom.core.io import disk


def test_a_cache_drops_its_oldest_entries_but_none_in_use(tmp_path):
    for name, used in (("oldest", 1), ("old", 2), ("in use", None)):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, used and (used, used))
    disk.trim(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {"old", "in use"}
    disk.trim(tmp_path, 0)
    assert {path.name for path in tmp_path.iterdir()} == {"in use"}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), disk.replacing(tmp_path / "file") as partial:
        partial.write_text("new")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
