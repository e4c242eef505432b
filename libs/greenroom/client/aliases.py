"""The client's methods for aliases and their challengers."""

from collections.abc import Sequence

from greenroom.client import models
from greenroom.client.calls import Document, as_conversation, result_of
from greenroom.client.connection import Connection
from greenroom.client.specs import parse_train_spec
from greenroom.core.errors import BadInput, refuse
from greenroom.core.names import resource_id
from greenroom.core.progress import Report, unreported
from greenroom.rpc.status import translated
from greenroom.v1 import alias_pb2 as pb
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.job_pb2 import TrainSpec


class AliasCalls(Connection):
    def create_alias(self, alias_id: str, submission_id: str) -> pb.Alias:
        with translated():
            return self.stub.CreateAlias(pb.CreateAliasRequest(alias_id=alias_id, submission=submission_id))

    def aliases(self) -> list[pb.Alias]:
        with translated():
            return [*self.stub.ListAliases(pb.ListAliasesRequest()).aliases]

    def promote(self, alias_id: str, submission_id: str, *, judge: str = "") -> pb.Promotion:
        """A refusal is no error: the result says why."""
        request = pb.PromoteAliasRequest(name=_name(alias_id), submission=submission_id)
        request.judge = models.resolve_judge(judge)
        with translated():
            return self.stub.PromoteAlias(request)

    def roll_back(self, alias_id: str) -> pb.Alias:
        with translated():
            return self.stub.RollbackAlias(pb.RollbackAliasRequest(name=_name(alias_id)))

    def delete_alias(self, alias_id: str) -> None:
        with translated():
            self.stub.DeleteAlias(pb.DeleteAliasRequest(name=_name(alias_id)))

    def challenge(
        self,
        incumbent: str,
        spec: TrainSpec | Document | None = None,
        *,
        model: models.Model = "",
        votes_of: str = "",
        judge: str = "",
        conversations: Sequence[Conversation | Document] = (),
        on_progress: Report = unreported,
    ) -> pb.Challenge:
        """Trains on the arena's votes and submits the result. With `judge`, it fights the incumbent at once."""
        message, faults = parse_train_spec(spec)
        refuse(faults)
        if conversations and not judge:
            raise BadInput("conversations are for a judged fight; name its judge")
        request = pb.CreateChallengerRequest(
            incumbent=incumbent,
            spec=message,
            model=models.resolve(model),
            votes_of=models.resolve_judge(votes_of),
            judge=models.resolve_judge(judge),
            conversations=map(as_conversation, conversations),
            developer_uid=models.developer(),
        )
        result: pb.Challenge = result_of(self.stub.CreateChallenger(request, metadata=self._credentials()), on_progress)
        return result


def _name(alias_id: str) -> str:
    return f"aliases/{resource_id(alias_id, 'aliases')}"
