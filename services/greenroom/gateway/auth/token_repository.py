"""Stores API tokens. A secret is 256 random bits, so an unsalted hash of it is safe to store."""

import hashlib
import secrets
import time

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import NotFound
from greenroom.core.names import TokenName
from greenroom.gateway.tables import tokens
from greenroom.v1.access_pb2 import CreateTokenRequest, Token

CACHE_SECONDS = 1.0  # how long another gateway still accepts a revoked token


class TokenRepository:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[str, tuple[Token, float]] = {}  # with the expiry time, by the secret's hash

    async def create(self, request: CreateTokenRequest) -> Token:
        name, secret = TokenName(secrets.token_hex(6)), f"greenroom_{secrets.token_hex(32)}"
        token = Token(name=name, token_id=name.id, user=request.user, role=request.role)
        token.create_time.GetCurrentTime()
        if request.days:
            token.expire_time.FromMilliseconds(token.create_time.ToMilliseconds() + int(request.days * 86_400_000))
        insert = tokens.insert().values(token_id=name.id, secret_hash=_hashed(secret), document=token)
        await self._database.write(lambda connection: connection.execute(insert))
        token.secret = secret
        return token

    async def all(self) -> list[Token]:
        found = await self._database.read(lambda connection: connection.scalars(sa.select(tokens.c.document)).all())
        return sorted(found, key=lambda token: token.create_time.ToNanoseconds())

    async def delete(self, name: TokenName) -> None:
        if not await self._database.write(lambda c: c.execute(tokens.delete().filter_by(token_id=name.id)).rowcount):
            raise NotFound(f"there is no token {name.id}; `greenroom token ls` lists them")
        self._cache = {}

    async def find(self, secret: str) -> Token | None:
        key, cache = _hashed(secret), self._cache
        if key not in cache or cache[key][1] < time.monotonic():
            query = sa.select(tokens.c.document).filter_by(secret_hash=key)
            if (token := await self._database.read(lambda connection: connection.scalar(query))) is None:
                return None
            cache[key] = token, time.monotonic() + CACHE_SECONDS
        return cache[key][0]


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
