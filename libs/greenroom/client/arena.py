"""The client's methods for battles, votes and ratings."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

from greenroom.client.calls import Document, as_conversation, pages, result_of
from greenroom.client.models import resolve_judge
from greenroom.core.errors import BadInput
from greenroom.core.progress import Report, unreported
from greenroom.rpc.policy import MAX_MESSAGE_BYTES
from greenroom.rpc.status import translated
from greenroom.v1 import arena_pb2 as arena
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub
from greenroom.v1.generation_pb2 import Conversation

IMPORTED_AT_ONCE = 5000
WINNERS = {"left": arena.Battle.WINNER_LEFT, "right": arena.Battle.WINNER_RIGHT, "tie": arena.Battle.WINNER_TIE}


class ArenaCalls:
    """Where a method takes `judge` to choose whose votes count, it is "people" or a judge's name."""

    stub: GatewayServiceStub

    def battle(
        self, conversation: Conversation | Document, *, conversation_id: str = "", among: Sequence[str] = ()
    ) -> arena.Battle:
        """Two blind replies, in random order."""
        request = pb.CreateBattleRequest(conversation=as_conversation(conversation), conversation_id=conversation_id)
        request.submissions.extend(among)
        with translated():
            return self.stub.CreateBattle(request)

    def arena_chat(self, conversation: Conversation | Document, *, conversation_id: str = "") -> pb.ArenaChatResponse:
        """The best-rated model's reply, or now and then a battle."""
        request = pb.CreateBattleRequest(conversation=as_conversation(conversation), conversation_id=conversation_id)
        with translated():
            return self.stub.ArenaChat(request)

    def vote(self, battle_name: str, winner: str, voter: str) -> arena.Battle:
        """`winner` is "left", "right" or "tie". The result says who wrote what."""
        if winner not in WINNERS:
            raise BadInput(f"the winner is one of {', '.join(WINNERS)}, not {winner!r}")
        with translated():
            return self.stub.CastVote(arena.CastVoteRequest(name=battle_name, winner=WINNERS[winner], voter=voter))

    def run_arena(
        self,
        submissions: Sequence[str] = (),
        conversations: Sequence[Conversation | Document] = (),
        *,
        judge: str = "",
        limit: int | None = None,
        on_progress: Report = unreported,
    ) -> pb.ArenaRun:
        """Battles that a model votes on. By default, of all deployed submissions on Greenroom's conversations."""
        request = pb.RunArenaRequest(submissions=submissions, judge=resolve_judge(judge), limit=limit or 0)
        request.conversations.extend(map(as_conversation, conversations))
        played: pb.ArenaRun = result_of(self.stub.RunArena(request), on_progress)
        return played

    def import_votes(self, battles: Iterable[arena.Battle]) -> arena.ImportVotesResponse:
        """All or none. A battle whose name is known is skipped."""
        import_id, offset = uuid.uuid4().hex, 0
        with translated():
            for batch, more in _batches(battles):
                part = arena.ImportVotesRequest(battles=batch, import_id=import_id, offset=offset, more=more)
                done, offset = self.stub.ImportVotes(part), offset + len(batch)
        return done

    def battles(self, *, judge: str = "") -> Iterator[arena.Battle]:
        """All that have their vote, oldest first."""
        return pages(self.stub.ListBattles, arena.ListBattlesRequest(judge=judge, page_size=200), "battles")

    def leaderboard(self, *, judge: str = "", anchor: str = "", control_length: bool = False) -> arena.Leaderboard:
        request = arena.GetLeaderboardRequest(judge=resolve_judge(judge), anchor=anchor, control_length=control_length)
        with translated():
            return self.stub.GetLeaderboard(request)

    def compare(self, first: str, second: str, *, judge: str = "") -> arena.Comparison:
        with translated():
            return self.stub.Compare(arena.CompareRequest(first=first, second=second, judge=resolve_judge(judge)))

    def retire(
        self,
        *,
        keep: int | None = None,
        min_battles: int | None = None,
        pinned: Sequence[str] = (),
        judge: str = "",
        dry_run: bool = False,
    ) -> pb.RetireResponse:
        policy = arena.RetirementPolicy(keep=keep, min_battles=min_battles, pinned=pinned, judge=resolve_judge(judge))
        with translated():
            return self.stub.Retire(pb.RetireRequest(policy=policy, dry_run=dry_run))


def _batches(battles: Iterable[arena.Battle]) -> Iterator[tuple[list[arena.Battle], bool]]:
    """Each with whether more follow."""
    batch, size = list[arena.Battle](), 0
    for battle in battles:
        if batch and (len(batch) == IMPORTED_AT_ONCE or size + battle.ByteSize() > MAX_MESSAGE_BYTES // 2):
            yield batch, True
            batch, size = [], 0
        batch.append(battle)
        size += battle.ByteSize()
    yield batch, False
