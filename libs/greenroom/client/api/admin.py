"""The mesh's status, garbage collection and API tokens."""

from greenroom.client.calls import call
from greenroom.client.connection import Connection
from greenroom.core.errors import BadInput
from greenroom.core.names import TokenName
from greenroom.v1 import access_pb2
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.storage_pb2 import CollectGarbageRequest, Garbage

ROLES = {"voter": access_pb2.ROLE_VOTER, "developer": access_pb2.ROLE_DEVELOPER, "admin": access_pb2.ROLE_ADMIN}


def status(gateway: Connection) -> pb.Mesh:
    """Describes the mesh: its addresses, services, devices and deployments."""
    return call(gateway.stub.GetMesh, pb.GetMeshRequest())


def collect_garbage(gateway: Connection, *, dry_run: bool = False) -> Garbage:
    """Frees disk: old downloads, scratch files, drafts, and retired submissions that are due for teardown."""
    return call(gateway.stub.CollectGarbage, CollectGarbageRequest(dry_run=dry_run))


def create_token(
    gateway: Connection, user: str, role: str = "developer", *, days: float | None = None
) -> access_pb2.Token:
    """Makes an API token for a "voter", a "developer" or an "admin". Only this result has its `secret`."""
    if role not in ROLES:
        raise BadInput(f"the role is one of {', '.join(ROLES)}, not {role!r}")
    return call(gateway.stub.CreateToken, access_pb2.CreateTokenRequest(user=user, role=ROLES[role], days=days))


def tokens(gateway: Connection) -> list[access_pb2.Token]:
    """Returns all API tokens, oldest first, without their secrets."""
    return [*call(gateway.stub.ListTokens, access_pb2.ListTokensRequest()).tokens]


def revoke_token(gateway: Connection, token_id: str) -> None:
    """Deletes an API token. Its open streams end within two seconds."""
    call(gateway.stub.DeleteToken, access_pb2.DeleteTokenRequest(name=TokenName(token_id)))
