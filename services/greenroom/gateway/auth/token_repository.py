"""Storing API tokens. A secret is 256 random bits, so its plain hash gives nothing away."""

import hashlib
import secrets
import time

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import NotFound, Unauthenticated
from greenroom.core.names import resource_id
from greenroom.gateway.tables import tokens
from greenroom.v1.access_pb2 import CreateTokenRequest, Token

REMEMBERED_SECONDS = 1.0


class TokenRepository:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: dict[str, tuple[Token, float]] = {}

    async def create(self, request: CreateTokenRequest) -> Token:
        token_id, secret = secrets.token_hex(6), f"greenroom_{secrets.token_hex(32)}"
        token = Token(name=f"tokens/{token_id}", token_id=token_id, user=request.user, role=request.role)
        token.create_time.GetCurrentTime()
        if request.days:
            token.expire_time.FromMilliseconds(token.create_time.ToMilliseconds() + int(request.days * 86_400_000))
        row = {"token_id": token_id, "secret_hash": _hashed(secret), "document": token.SerializeToString()}
        await self._database.write(lambda connection: connection.execute(tokens.insert().values(row)))
        token.secret = secret
        return token

    async def all(self) -> list[Token]:
        found = await self._database.read(lambda connection: connection.scalars(sa.select(tokens.c.document)).all())
        return sorted(map(Token.FromString, found), key=lambda token: token.create_time.ToNanoseconds())

    async def delete(self, name: str) -> None:
        delete = tokens.delete().filter_by(token_id=resource_id(name, "tokens"))
        if not await self._database.write(lambda connection: connection.execute(delete).rowcount):
            raise NotFound(f"there is no token {resource_id(name, 'tokens')}; `greenroom token ls` lists them")
        self._recent = {}

    async def of_secret(self, secret: str) -> Token:
        key, known = _hashed(secret), self._recent
        if key not in known or known[key][1] < time.monotonic():
            query = sa.select(tokens.c.document).filter_by(secret_hash=key)
            if not (document := await self._database.read(lambda connection: connection.scalar(query))):
                raise Unauthenticated("the token is unknown, or has been revoked")
            known[key] = Token.FromString(document), time.monotonic() + REMEMBERED_SECONDS
        token = known[key][0]
        if token.HasField("expire_time") and token.expire_time.ToNanoseconds() < time.time_ns():
            raise Unauthenticated("the token has expired; an admin makes a new one with `greenroom token create`")
        return token


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
