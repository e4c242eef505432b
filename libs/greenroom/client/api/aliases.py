"""Aliases, and the challengers that can take them over."""

from collections.abc import Sequence

from greenroom.client.calls import call, result_of
from greenroom.client.connection import Connection, user_name
from greenroom.client.models import Model, resolve, resolve_judge
from greenroom.client.specs import Document, as_conversation, parse_train_spec
from greenroom.core.errors import BadInput, raise_faults
from greenroom.core.names import AliasName
from greenroom.core.progress import Report, ignore_progress
from greenroom.v1 import alias_pb2
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.job_pb2 import TrainSpec


def create_alias(gateway: Connection, alias_id: str, submission_id: str) -> alias_pb2.Alias:
    """Gives a deployed submission a stable name, such as "production", which works wherever its id does."""
    return call(gateway.stub.CreateAlias, alias_pb2.CreateAliasRequest(alias_id=alias_id, submission=submission_id))


def aliases(gateway: Connection) -> list[alias_pb2.Alias]:
    """Returns every alias, with its target and its history."""
    return [*call(gateway.stub.ListAliases, alias_pb2.ListAliasesRequest()).aliases]


def promote(
    gateway: Connection, alias_id: str, submission_id: str, *, judge: str = "", override: bool = False
) -> alias_pb2.Promotion:
    """Moves an alias to a submission that beats its target and is safe enough. If not, `reason` says why.

    With `override`, which is for admins, a regression that an evaluation has found does not prevent it.
    """
    request = alias_pb2.PromoteAliasRequest(
        name=AliasName(alias_id), submission=submission_id, judge=resolve_judge(judge), override_regression=override
    )
    return call(gateway.stub.PromoteAlias, request)


def roll_back(gateway: Connection, alias_id: str) -> alias_pb2.Alias:
    """Moves an alias back to its previous target, which is redeployed first if necessary."""
    return call(gateway.stub.RollbackAlias, alias_pb2.RollbackAliasRequest(name=AliasName(alias_id)))


def delete_alias(gateway: Connection, alias_id: str) -> None:
    """Removes an alias. Its submissions stay."""
    call(gateway.stub.DeleteAlias, alias_pb2.DeleteAliasRequest(name=AliasName(alias_id)))


def challenge(
    gateway: Connection,
    incumbent: str,
    spec: TrainSpec | Document | None = None,
    *,
    model: Model = "",
    votes_of: str = "",
    judge: str = "",
    conversations: Sequence[Conversation | Document] = (),
    on_progress: Report = ignore_progress,
) -> alias_pb2.Challenge:
    """Trains a challenger to the submission `incumbent` on the arena's votes, and submits it.

    By default it trains the incumbent's model on people's votes; `model` and `votes_of` choose others. With
    `judge`, the two battle on `conversations` at once. Otherwise people's later votes decide.
    """
    message, faults = parse_train_spec(spec)
    raise_faults(faults)
    if conversations and not judge:
        raise BadInput("conversations are only for battles that a judge decides; name the judge")
    request = alias_pb2.CreateChallengerRequest(
        incumbent=incumbent,
        spec=message,
        model=resolve(model),
        votes_of=resolve_judge(votes_of),
        judge=resolve_judge(judge),
        conversations=map(as_conversation, conversations),
        developer_uid=user_name(),
    )
    stream = gateway.stub.CreateChallenger(request, metadata=gateway.hub_token())
    result: alias_pb2.Challenge = result_of(stream, on_progress)
    return result
