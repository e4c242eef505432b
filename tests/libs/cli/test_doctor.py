import contextlib
import os
import sqlite3
from pathlib import Path

import pytest

from greenroom.cli.admin import doctor


@pytest.fixture
def database(settings, monkeypatch):
    """The path of the home's database. Only the checks of the home and of the database are run."""
    monkeypatch.setattr(doctor, "CHECKS", {name: doctor.CHECKS[name] for name in ("home", "database")})
    settings.home.mkdir()
    return settings.home / "greenroom.db"


def fixes(settings):
    return {check.name: check.fix for check in doctor.run_checks(settings) if check.status == "failed"}


def test_a_read_only_home_is_to_be_made_writable_and_not_restored(settings, database, monkeypatch):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).stat().st_mode & 0o200)  # root ignores the mode
    settings.home.chmod(0o500)
    found = fixes(settings)
    settings.home.chmod(0o700)
    assert found.keys() == {"home", "database"}
    assert all("make it writable" in fix and "backup" not in fix for fix in found.values())


def test_a_damaged_database_is_to_be_restored(settings, database):
    database.write_text("not a database, whatever its name may say")
    assert fixes(settings)["database"] == "restore it from a backup"
