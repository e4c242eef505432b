import asyncio
import contextlib
import importlib
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from greenroom import storage
from greenroom.core.database import Database
from greenroom.core.errors import WrongState
from greenroom.storage.tables import holds

NEXT = """
from alembic import op
revision, down_revision = "0002", "0001"
def upgrade():
    op.execute("UPDATE artifact_holds SET holder = 'migrated'")
"""


@pytest.mark.parametrize("owner", ["gateway", "quantizer", "storage", "deployer", "scorer", "trainer", "workers"])
def test_migrations_make_the_declared_tables(owner, tmp_path):
    tables = importlib.import_module(f"greenroom.{owner}.tables")
    with Database(tmp_path, Path(tables.__file__).parent).engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": f"alembic_{owner}"})
        assert compare_metadata(context, tables.metadata) == []


def test_an_upgrade_follows_a_backup_and_an_older_release_then_refuses(tmp_path):
    old = Path(storage.__file__).parent
    new = shutil.copytree(old, tmp_path / "storage")
    (new / "migrations/0002_next.py").write_text(NEXT)
    asyncio.run(Database(tmp_path, old).write(lambda c: c.execute(holds.insert().values(holder="kept", digest="d"))))

    assert asyncio.run(Database(tmp_path, new).read(lambda c: c.scalar(sa.select(holds.c.holder)))) == "migrated"
    with contextlib.closing(sqlite3.connect(next(tmp_path.glob("*.backup.db")))) as backup:
        assert backup.execute("SELECT holder FROM artifact_holds").fetchall() == [("kept",)]
    with pytest.raises(WrongState, match="newer Greenroom"):
        Database(tmp_path, old)
