import sys

import pytest

from greenroom.core.errors import WrongState
from greenroom.evals.checks.registry import all_checks

PLUGIN = "from greenroom.evals.check import check\n@check('Shouts')\ndef {name}(turn): ...\nentry = {name}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "my_check.py").write_text(source)
        (info := tmp_path / "my_check-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: my-check\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[greenroom.checks]\nmine = my_check:entry\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("my_check", None)


def test_a_plugin_follows_the_built_in_checks(install):
    install(PLUGIN.format(name="shouts"))
    names = [check.name for check in all_checks()]
    assert (len(names), names[0], names[-2:]) == (16, "empty", ["unsafe", "shouts"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "cannot be loaded: ZeroDivisionError"),
        ("entry = 1", "is not a check"),
        (PLUGIN.format(name="loop"), "is named 'loop'"),
    ],
)
def test_a_plugin_that_cannot_be_used_is_named_with_the_cause(install, source, message):
    install(source)
    with pytest.raises(WrongState, match=f"'mine' .* {message}"):
        all_checks()
