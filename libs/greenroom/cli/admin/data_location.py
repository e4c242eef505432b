"""Where a home's database and store are. Starting with settings that point elsewhere is refused."""

from pathlib import Path

import sqlalchemy as sa

from greenroom.core import home
from greenroom.core.db import sqlite
from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.settings import Settings

# For each setting, the tables whose data would become unreachable if it changed.
AFFECTED_TABLES = {
    "database": ("submissions", "jobs", "votes", "tokens"),
    "store": ("artifact_holds",),
    "s3_endpoint": ("artifact_holds",),
}
IN_THE_HOME = "home"  # what the `home` commands call the default location


def location_of(settings: Settings) -> dict[str, str]:
    """The settings that say where the data is, without secrets. Defaults are left out, so a home can be moved."""
    found = {}
    if settings.database:
        from greenroom.core.db.postgres import url_of

        url = url_of(settings.database).difference_update_query(["password"])
        found["database"] = url._replace(drivername="postgresql", password=None).render_as_string()
    if settings.store_uri.startswith("s3://"):
        found |= {"s3_endpoint": settings.s3_endpoint.rstrip("/"), "s3_region": settings.s3_region}
        found["store"] = settings.store_uri.rstrip("/")
    elif (folder := Path(settings.store_uri).resolve()) != (settings.home / "store").resolve():
        found["store"] = str(folder)
    return found


def check(settings: Settings) -> home.Remembered:
    """Raises if these settings point away from the home's existing data. Returns the location to record."""
    asked, remembered = location_of(settings), home.read_remembered(settings.home)
    if remembered is None:
        _require_artifacts(settings)
        return home.Remembered(asked)
    was = remembered.current
    changed = [name for name in AFFECTED_TABLES if _place(was, name) != _place(asked, name)]
    if not changed:
        return remembered._replace(current=asked)
    if (copy := remembered.moved_to) is None or any(
        _place(copy, name) != _place(asked, name) for name in AFFECTED_TABLES
    ):
        lost = [name for name in changed if "database" in was or has_rows(settings.home, *AFFECTED_TABLES[name])]
        raise_faults([_mismatch(name, was, asked) for name in lost[:2]])
    return home.Remembered(asked)


def relocate(settings: Settings, changes: dict[str, str]) -> dict[str, str]:
    """Records a new `database` or `store` in the home, and returns the whole location."""
    current = remembered.current if (remembered := home.read_remembered(settings.home)) else location_of(settings)
    update = {"database": current.get("database", "")} | ({} if "store" in changes else {"store": ""} | current)
    update |= {name: "" if value == IN_THE_HOME else value for name, value in changes.items()}
    home.remember(settings.home, home.Remembered(location := location_of(settings.model_copy(update=update))))
    return location


def has_rows(folder: Path, *tables: str) -> bool:
    """Whether a home's SQLite database has rows in one of these tables. It neither creates nor migrates it."""
    if not (folder / sqlite.FILE).exists():
        return False
    engine = sa.create_engine(sqlite.url_of(folder / sqlite.FILE), poolclass=sa.NullPool)
    with engine.connect() as connection:
        present = set(tables) & set(sa.inspect(connection).get_table_names())
        return any(connection.scalar(sa.select(1).select_from(sa.table(name)).limit(1)) for name in present)


def _place(location: dict[str, str], name: str) -> object:
    """What identifies a setting's location. For a database, the user and the options do not count."""
    if name == "database" and name in location:
        url = sa.make_url(location[name])
        return url.host or url.query.get("host"), url.port or 5432, url.database
    return location.get(name)


def _mismatch(name: str, was: dict[str, str], asked: dict[str, str]) -> Fault:
    before, now = was.get(name, "the home's own"), asked.get(name, "the home's own")
    flag = "--database" if name == "database" else "--store"
    advice = (
        f"unset it, copy the data with `greenroom move`, or if it is there already, run `greenroom home set {flag}`"
    )
    return Fault(f"setting {name}", f"this home's is {before}, and not {now}; {advice}")


def _require_artifacts(settings: Settings) -> None:
    """Refuses an empty store if the database lists artifacts: an earlier start may have set GREENROOM_STORE."""
    if settings.database or settings.store_uri.startswith("s3://") or any(Path(settings.store_uri).glob("artifacts/*")):
        return
    if has_rows(settings.home, "artifact_holds"):
        advice = "set GREENROOM_STORE to where they are, or if they are gone, run `greenroom home set --store home`"
        raise BadInput.of(Fault("setting store", f"this home's artifacts are not in {settings.store_uri}; {advice}"))
