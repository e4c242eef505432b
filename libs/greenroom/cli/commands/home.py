"""Commands that change what is recorded in a home: that it needs an admin token, and where its data is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from greenroom.cli import lookup, output, views
from greenroom.core.errors import BadInput, WrongState

if TYPE_CHECKING:
    from greenroom.core.settings import Settings


def open_() -> None:
    """Let a home that has had an admin token start without one. Then only its owner's account can use it."""
    from greenroom.gateway.auth import closed_mesh

    was_closed = closed_mesh.reopen(_stopped_home())
    done = "open; unset GREENROOM_ADMIN_TOKEN, or the next start closes it again" if was_closed else "it was not closed"
    output.result({"opened": was_closed}, lambda: done)


def set_(
    database: Annotated[str | None, Option(metavar="URL", help="A PostgreSQL URL, or `home` for the default.")] = None,
    store: Annotated[str | None, Option(metavar="URI", help="A folder, an s3:// URI, or `home`.")] = None,
) -> None:
    """Record that the database or the stored models are in another place. Nothing is copied; `move` does that."""
    from greenroom.cli.admin.data_location import IN_THE_HOME, relocate

    if not (changes := {name: value for name, value in (("database", database), ("store", store)) if value}):
        raise BadInput("name the new place, with --database or --store")
    if store and store != IN_THE_HOME and "://" not in store and not Path(store).expanduser().is_dir():
        raise BadInput(f"{store} is not a folder; move the artifacts there first")
    location = relocate(_stopped_home(), changes)
    places = {name: location.get(name, IN_THE_HOME) for name in ("database", "store")}
    output.result(places, lambda: views.layout.facts(places))


def _stopped_home() -> "Settings":
    from greenroom.client import embedded

    if embedded.find(settings := lookup.settings()):
        raise WrongState("Greenroom is running; stop it first, with `greenroom down`")
    return settings
