"""Commands on API tokens."""

from typing import Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import connect
from greenroom.cli.output import Json

token = typer.Typer(help="API tokens, for a mesh that has an admin token.", no_args_is_help=True)


@token.command()
def create(
    user: Annotated[str, typer.Argument(metavar="USER", help="Whose it is. They own what they make with it.")],
    role: Annotated[str, typer.Option(metavar="R", help="voter, developer or admin.")] = "developer",
    days: Annotated[
        float | None, typer.Option(metavar="N", help="How long it lasts; until revoked by default.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a token, and print its secret this once."""
    from greenroom.core.io.proto_json import to_document

    made = connect().create_token(user, role.strip().lower(), days=days)
    output.note(f"token {made.token_id} is {user}'s; they set GREENROOM_TOKEN to this, which is not shown again:")
    output.result(to_document(made), lambda: made.secret)


@token.command()
def ls(json: Json = False) -> None:
    """List the tokens."""
    from greenroom.cli.views import submission_views
    from greenroom.core.io.proto_json import to_document, word

    tokens, day = connect().tokens(), "%Y-%m-%d"
    rows = [
        (
            t.token_id,
            t.user,
            word(t, "role"),
            submission_views.local_time(t.create_time, day),
            submission_views.local_time(t.expire_time, day) if t.HasField("expire_time") else None,
        )
        for t in tokens
    ]
    output.result(
        {"tokens": [*map(to_document, tokens)]},
        lambda: submission_views.table(("token", "user", "role", "made", "expires"), rows) if rows else "no tokens yet",
    )


@token.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="As `token ls` lists it.")], json: Json = False
) -> None:
    """Delete a token. What its user has made stays theirs."""
    connect().revoke_token(token_id)
    output.result({"revoked": token_id}, lambda: "revoked")


PANEL = "Mesh"
GROUPS = {"token": token}
