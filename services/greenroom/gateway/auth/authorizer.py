"""Who may ask the gateway for what. Each method's own rule stands beside it in gateway.proto."""

import functools
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from greenroom.core import home
from greenroom.core.errors import Forbidden, Unauthenticated
from greenroom.core.io.proto_json import enum_word
from greenroom.core.names import resource_id
from greenroom.gateway.auth import source_policy
from greenroom.gateway.auth.identity import CALLER, Caller
from greenroom.gateway.auth.token_repository import TokenRepository
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.credentials import Credentials, Recheck, matches
from greenroom.rpc.server import Host
from greenroom.v1.access_pb2 import ROLE_ADMIN, ROLE_DEVELOPER, ROLE_VOTER, Access, Role, access
from greenroom.v1.alias_pb2 import CreateChallengerRequest
from greenroom.v1.gateway_pb2 import CreateBattleRequest, RenderPromptRequest, ResubmitSubmissionRequest
from greenroom.v1.job_pb2 import GetJobRequest
from greenroom.v1.panel_pb2 import GetPanelRequest

SIGNED = ("developer_uid", "voter")  # only an admin may act in another's name


class Authorizer:
    def __init__(self, host: Host, cases: SubmissionRepository, tokens: TokenRepository) -> None:
        self._settings, self._peers, self._cases, self._tokens = host.settings, host.peers, cases, tokens
        self.asks_for_tokens, self._home_key = bool(host.settings.admin_token), home.key(host.settings.home)

    async def enter(self, credentials: Credentials, method: MethodDescriptor | None) -> Recheck | None:
        return await self._require((_rule(method).role or ROLE_ADMIN) if method else ROLE_VOTER, credentials)

    async def enter_models(self, credentials: Credentials) -> Recheck | None:
        """For OpenAI's and KServe's routes."""
        return await self._require(ROLE_DEVELOPER, credentials)

    async def admit(self, method: MethodDescriptor, request: Any) -> None:
        caller = CALLER.get()
        may_read_anything = caller.is_admin and caller.is_owner
        source_policy.check(request, self._settings, may_read_anything)
        if not may_read_anything and (parent := _parent_of(request)):
            source_policy.check_inherited(await self._cases.get(parent), self._settings)
        for field in SIGNED:
            if hasattr(request, field) and not (caller.is_admin and getattr(request, field)):
                setattr(request, field, caller.user)
        if caller.is_admin:
            return
        if _rule(method).own and (owner := await self._owner(request.name)) != caller.user:
            raise Forbidden(f"{request.name} belongs to {owner or 'an admin'}, and you are {caller.user}")
        if isinstance(request, CreateBattleRequest) and request.submissions and caller.role == ROLE_VOTER:
            raise Forbidden("a voter cannot name the submissions, whose replies would give away the sides of a battle")
        if isinstance(request, CreateChallengerRequest) and "_" not in resource_id(request.incumbent, "submissions"):
            raise Forbidden("a challenger can move an alias, which takes an admin; name the submission instead")

    async def _require(self, least: Role.ValueType, credentials: Credentials) -> Recheck | None:
        caller = await self._identify(credentials)
        if caller.role < least:
            needed, own = enum_word(Role.DESCRIPTOR, least), enum_word(Role.DESCRIPTOR, caller.role)
            raise Forbidden(f"this takes the role {needed}, and {caller.user}'s token has {own}")
        CALLER.set(caller)
        return functools.partial(self._tokens.of_secret, credentials.token) if caller.user else None

    async def _identify(self, credentials: Credentials) -> Caller:
        # A proxy's visitors come from loopback too. So where there are tokens, only the home's key shows the owner.
        has_key = matches(credentials.home_key, self._home_key)
        if not self.asks_for_tokens:
            return Caller("", ROLE_ADMIN, is_owner=has_key or credentials.is_direct)
        if not credentials.token:
            raise Unauthenticated("this mesh asks for a token; set GREENROOM_TOKEN, or send it as a bearer token")
        if matches(credentials.token, self._settings.admin_token):
            return Caller("", ROLE_ADMIN, is_owner=has_key)
        token = await self._tokens.of_secret(credentials.token)
        return Caller(token.user, token.role, is_owner=has_key)

    async def _owner(self, name: str) -> str:
        if name.startswith("jobs/"):
            return (await self._peers.trainer.GetJob(GetJobRequest(name=name, brief=True))).developer_uid
        if name.startswith("panels/"):
            panel = await self._peers.trainer.GetPanel(GetPanelRequest(name=name))
            return await self._owner(f"jobs/{panel.base.job_id}")
        return (await self._cases.get(name)).submission.developer_uid


def _rule(method: MethodDescriptor) -> Access:
    return method.GetOptions().Extensions[access]


def _parent_of(request: Message) -> str:
    """The submission whose sources a request takes over."""
    match request:
        case ResubmitSubmissionRequest():
            return request.name
        case RenderPromptRequest():
            return request.submission
    return ""
