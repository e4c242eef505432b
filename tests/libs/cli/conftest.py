import pytest
from typer.testing import CliRunner

from greenroom.cli import lookup, output
from greenroom.cli.main import app


@pytest.fixture
def run(monkeypatch):
    """Runs a command in this process, with `client` in place of the real one. Its output is piped."""

    def run(*arguments, client=None):
        monkeypatch.setattr(output, "state", output.State())
        monkeypatch.setattr(lookup, "connect", lambda: client)
        return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)

    return run
