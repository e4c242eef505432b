import re
from pathlib import Path

import pytest

from greenroom.core.errors import BadInput
from greenroom.core.settings import Settings, load_settings


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    text = 'grpc_port = 1\r\nHTTP_PORT = 2\r\nthreads = 3\r\ncache_bytes = "2GB"\r\n'
    (tmp_path / "config.toml").write_text(text, "utf-8-sig")
    for name, value in (("HOME", tmp_path), ("GRPC_PORT", 10), ("HTTP_PORT", 20)):
        monkeypatch.setenv(f"GREENROOM_{name}", str(value))
    settings = load_settings(grpc_port=100, http_port=None)
    assert (settings.grpc_port, settings.http_port, settings.threads, settings.cache_bytes) == (100, 20, 3, 2e9)


@pytest.mark.parametrize(
    ("text", "message"),
    [("thread = 1", "did you mean threads"), ("threads = 0", "setting threads"), ("threads: 1", "not TOML")],
)
def test_a_bad_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_settings(home=tmp_path)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[3] / "docs/settings.md").read_text("utf-8")
    assert set(Settings.model_fields) <= set(re.findall(r"`(\w+)`", manual))
