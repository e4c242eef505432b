"""Commands that change what a home remembers: that it is closed, and where its data is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.output import Json
from greenroom.core.errors import BadInput, WrongState

if TYPE_CHECKING:
    from greenroom.core.settings import Settings

home = typer.Typer(help="What a home remembers: that it is closed, and where its data is.", no_args_is_help=True)


@home.command("open")
def open_home(json: Json = False) -> None:
    """Let a closed mesh start without an admin token. It is then for its owner's account alone."""
    from greenroom.gateway.auth import closed_mesh

    was_closed = closed_mesh.reopen(_stopped_home())
    done = "open; unset GREENROOM_ADMIN_TOKEN, or the next start closes it again" if was_closed else "it was not closed"
    output.result({"opened": was_closed}, lambda: done)


@home.command("set")
def set_location(
    database: Annotated[str | None, typer.Option(metavar="URL", help="A PostgreSQL URL, or `home`.")] = None,
    store: Annotated[str | None, typer.Option(metavar="URI", help="A folder, an s3:// URI, or `home`.")] = None,
    json: Json = False,
) -> None:
    """Say that the records or the artifacts are now in another place. Nothing is copied; `move` does that."""
    from greenroom.cli.admin.data_location import IN_THE_HOME, location_of
    from greenroom.cli.views import submission_views
    from greenroom.core.home import Remembered, read_remembered, remember

    given = {name: value for name, value in (("database", database), ("store", store)) if value}
    if not given:
        raise BadInput("name the new place, with --database or --store")
    if store and store != IN_THE_HOME and "://" not in store and not Path(store).expanduser().is_dir():
        raise BadInput(f"{store} is not a folder; move the artifacts there first")
    settings = _stopped_home()
    kept = remembered.current if (remembered := read_remembered(settings.home)) else location_of(settings)
    changes = {"database": kept.get("database", "")} | ({} if store else {"store": ""} | kept)
    changes |= {name: "" if value == IN_THE_HOME else value for name, value in given.items()}
    remember(settings.home, Remembered(location := location_of(settings.model_copy(update=changes))))
    places = {name: location.get(name, IN_THE_HOME) for name in ("database", "store")}
    output.result(places, lambda: submission_views.table(("", ""), places.items()))


def _stopped_home() -> "Settings":
    from greenroom.client import embedded
    from greenroom.core.settings import load_settings

    if embedded.find(settings := load_settings()):
        raise WrongState("the mesh is running; stop it first, with `greenroom down`")
    return settings


PANEL = "Mesh"
GROUPS = {"home": home}
