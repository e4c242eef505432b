"""Has a model play scenes: it answers a line, its answer joins the history, and the next line follows.

Several scenes run at once, so the engine batches them. Each turn's prompt starts with the previous turn's, so the
engine's prefix cache computes only what is new.
"""

import collections
import contextvars
import random
import time
from collections.abc import Callable, Iterator, Sequence

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.names import fingerprint
from greenroom.evals.scenes import Playthrough, conversation_of, script_hash
from greenroom.gateway.chat_router import ChatRouter
from greenroom.gateway.evaluations.reply_cache import ReplyCache
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.prompts.replies import best_candidate
from greenroom.rpc.progress import final_update
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import CreateDeploymentRequest, Deployment, ReleaseDeploymentRequest, Template
from greenroom.v1.evaluation_pb2 import Scene
from greenroom.v1.evaluation_run_pb2 import PlayedReply
from greenroom.v1.generation_pb2 import Candidate, Reply
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.resources_pb2 import Progress

REPLIES_VERSION = 1  # raise it when stored replies are no longer what their model would say
TIMED_TURNS = 4  # of the first scene, played alone to measure a single user's latency
# Sequences that are decoded together, and the bounds of the scenes that this comes to. More scenes would push each
# other's prompts out of the default KV cache.
CPU_SEQUENCES, CPU_SCENES = 64, (4, 16)
GPU_FACTOR, ENDPOINT_SCENES = 4, 8


async def load_playthroughs(
    cache: ReplyCache, model: Case, scenes: Sequence[Scene], samples: int, seed: int
) -> list[Playthrough]:
    """A model's playthroughs of a suite, with the replies that are stored."""
    model_hash, seen, playthroughs = kind_of(model).fingerprint(), collections.Counter[str](), []
    for index, scene in enumerate(scenes):
        seen[script := script_hash(scene)] += 1  # a scene that a suite repeats is played with another seed
        for sample in range(samples):
            draw = fingerprint(script, seen[script], seed, sample)
            playthroughs.append(
                Playthrough(index, sample, scene, fingerprint(REPLIES_VERSION, model_hash, draw), draw, [])
            )
    stored = await cache.replies([playthrough.key for playthrough in playthroughs])
    for playthrough in playthroughs:
        playthrough.replies = stored[playthrough.key]
    return playthroughs


class Player:
    """Holds the models' deployments itself, so a model need not be in service, and its status does not change."""

    def __init__(self, eval_id: str, host: Host, chats: ChatRouter, cache: ReplyCache) -> None:
        self._eval_id, self._peers, self._chats, self._cache = eval_id, host.peers, chats, cache

    async def play(self, model: Case, playthroughs: Sequence[Playthrough], on_reply: Callable[[Reply], None]) -> None:
        """Generates and stores the missing replies. The model stays loaded until `release`."""
        kind = kind_of(model)
        deployments = [await self._deploy(template) for template in kind.templates().values()]
        requests = kind.predict_requests()
        for request, deployment in zip(requests, deployments, strict=True):
            request.deployment = deployment.name

        async def take_scenes(queue: Iterator[Playthrough]) -> None:
            for playthrough in queue:
                while playthrough.turns_left:
                    on_reply(await self._answer(playthrough, requests, is_timed=False))

        async def time_first_turns() -> None:
            while playthroughs[0].turns_left and len(playthroughs[0].replies) < TIMED_TURNS:
                on_reply(await self._answer(playthroughs[0], requests, is_timed=True))

        # The longest go first, so that none is left to finish alone.
        queue = iter(sorted(playthroughs, key=lambda playthrough: -playthrough.turns_left))
        count = scenes_at_once(requests[0].generation_params.best_of, deployments[0].device)
        count = ENDPOINT_SCENES if deployments[0].template.endpoint else count
        outside_trace = contextvars.Context()  # a span for each reply would bury the rest
        await gather_or_cancel([time_first_turns()], outside_trace)
        await gather_or_cancel((take_scenes(queue) for _ in range(count)), outside_trace)

    async def release(self, model: Case, keep: Case | None = None) -> None:
        """Unloads a model, except for what it shares with `keep` or with a deployed submission."""
        kept = {self._holder(template) for template in kind_of(keep).templates().values()} if keep else set()
        for holder in {self._holder(template) for template in kind_of(model).templates().values()} - kept:
            await self._peers.deployer.ReleaseDeployment(ReleaseDeploymentRequest(holder=holder))

    def _holder(self, template: Template) -> str:
        return f"{self._eval_id}/{fingerprint(template.artifact_digest, template.engine, template.endpoint)[:16]}"

    async def _deploy(self, template: Template) -> Deployment:
        async def ignore(_: Progress) -> None: ...

        request = CreateDeploymentRequest(template=template, holder=self._holder(template))
        deployment: Deployment = (await final_update(self._peers.deployer.CreateDeployment(request), ignore)).result
        return deployment

    async def _answer(self, playthrough: Playthrough, requests: Sequence[PredictRequest], is_timed: bool) -> Reply:
        turn = len(playthrough.replies)
        seed = int(fingerprint(playthrough.seed, turn)[:7], 16)  # some endpoints take only 31 bits
        history = [reply.text for reply in playthrough.replies]
        request = PredictRequest(conversation=conversation_of(playthrough.scene, history), seed=seed)
        request.MergeFrom(random.Random(seed).choice(requests))  # a blend has several
        start = time.perf_counter()
        reply = await self._chats.predict_on_deployment(request)
        seconds, best = time.perf_counter() - start - reply.queue_seconds, best_candidate(reply)
        is_filtered = best.finish_reason == Candidate.FINISH_REASON_CONTENT_FILTER
        played = PlayedReply(
            text="" if is_filtered else reply.model_output.strip(),
            was_refused=best.refused or is_filtered,
            hit_token_limit=best.finish_reason == Candidate.FINISH_REASON_LENGTH,
            was_truncated=bool(reply.dropped.turns or reply.dropped.history_characters),
            seconds=seconds if is_timed else None,
        )
        playthrough.replies.append(await self._cache.add_reply(playthrough.key, turn, played))
        return reply


def scenes_at_once(best_of: int, device: str) -> int:
    least, most = CPU_SCENES
    on_cpu = min(max(CPU_SEQUENCES // best_of, least), most)
    return on_cpu if device == "cpu" else GPU_FACTOR * on_cpu
