"""The client's methods for API tokens, which take an admin's."""

from greenroom.client.connection import Connection
from greenroom.core.errors import BadInput
from greenroom.core.names import resource_id
from greenroom.rpc.status import translated
from greenroom.v1 import access_pb2 as pb

ROLES = {"voter": pb.ROLE_VOTER, "developer": pb.ROLE_DEVELOPER, "admin": pb.ROLE_ADMIN}


class TokenCalls(Connection):
    def create_token(self, user: str, role: str = "developer", *, days: float | None = None) -> pb.Token:
        """Its `secret` is in this answer, and nowhere else."""
        if role not in ROLES:
            raise BadInput(f"the role is one of {', '.join(ROLES)}, not {role!r}")
        with translated():
            return self.stub.CreateToken(pb.CreateTokenRequest(user=user, role=ROLES[role], days=days))

    def tokens(self) -> list[pb.Token]:
        with translated():
            return [*self.stub.ListTokens(pb.ListTokensRequest()).tokens]

    def revoke_token(self, token_id: str) -> None:
        with translated():
            self.stub.DeleteToken(pb.DeleteTokenRequest(name=f"tokens/{resource_id(token_id, 'tokens')}"))
