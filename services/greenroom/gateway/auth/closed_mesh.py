"""Remembers that a mesh is closed, meaning that it requires tokens, so that it cannot start without its admin token.

The mark is in the database, which covers replicas and copies, and in the home, which covers a change of database.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, Fault
from greenroom.core.home import CLOSED
from greenroom.core.settings import Settings
from greenroom.gateway.tables import closed

T = TypeVar("T")
STAYS_CLOSED = Fault(
    "setting admin_token",
    "this mesh is closed, so it starts only with GREENROOM_ADMIN_TOKEN set; `greenroom home open` opens it again",
)


def keep_closed(settings: Settings) -> None:
    """Run before a gateway starts. Closes the mesh if there is an admin token. Raises if a closed mesh has none."""

    def check(connection: sa.Connection) -> None:
        was_closed = connection.execute(closed.select()).first()
        if (was_closed or (settings.home / CLOSED).exists()) and not settings.admin_token:
            raise BadInput.of(STAYS_CLOSED)
        if settings.admin_token and not was_closed:
            connection.execute(closed.insert().values(is_closed=True))

    _transact(settings, check)
    if settings.admin_token:
        (settings.home / CLOSED).touch()


def reopen(settings: Settings) -> bool:
    """Lets the mesh start without an admin token. Returns whether it was closed."""
    rows = _transact(settings, lambda connection: connection.execute(closed.delete()).rowcount)
    was_closed = bool(rows) or (settings.home / CLOSED).exists()
    (settings.home / CLOSED).unlink(missing_ok=True)
    return was_closed


def _transact(settings: Settings, work: Callable[[sa.Connection], T]) -> T:
    with contextlib.closing(Database(settings, Path(__file__).parents[1])) as database:
        return database.transact(work, True)
