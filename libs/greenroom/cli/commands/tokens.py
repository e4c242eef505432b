"""Commands on API tokens."""

from typing import Annotated

from typer import Argument, Option

from greenroom.cli import lookup, output, views


def create(
    user: Annotated[str, Argument(metavar="USER", help="Who gets the token. They own what they make with it.")],
    role: Annotated[str, Option(metavar="R", help="voter, developer or admin.")] = "developer",
    days: Annotated[float | None, Option(metavar="N", help="How long it lasts; until revoked by default.")] = None,
) -> None:
    """Make a token, and print its secret. The secret is shown only this once."""
    token = lookup.connect().create_token(user, role.strip().lower(), days=days)
    output.note(f"made token {token.token_id}; {user} sets GREENROOM_TOKEN to its secret, which is not shown again:")
    output.result(token, lambda: token.secret)


def ls() -> None:
    """List the tokens."""
    tokens = lookup.connect().tokens()
    output.result({"tokens": tokens}, lambda: views.mesh.tokens(tokens))


def revoke(token_id: Annotated[str, Argument(metavar="ID", help="The token's id, from `token ls`.")]) -> None:
    """Delete a token. Its user keeps what they have made."""
    lookup.connect().revoke_token(token_id)
    output.result({"revoked": token_id}, lambda: "revoked")
