"""Builds the gateway's objects, each after those that it depends on."""

from collections.abc import Callable

from greenroom.core.db.database import Database
from greenroom.gateway.aliases.promotions import Promotions
from greenroom.gateway.aliases.repository import AliasRepository
from greenroom.gateway.arena.battles import Arena
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.arena.retirement import Retirement
from greenroom.gateway.auth.authorizer import Authorizer
from greenroom.gateway.auth.job_quota import JobQuota
from greenroom.gateway.auth.token_check import Authenticator
from greenroom.gateway.auth.token_repository import TokenRepository
from greenroom.gateway.challenges.requests import ChallengeRequests
from greenroom.gateway.challenges.workflow import ChallengeWorkflow
from greenroom.gateway.chat_router import ChatRouter
from greenroom.gateway.evaluations.phases import Dependencies
from greenroom.gateway.evaluations.reply_cache import ReplyCache
from greenroom.gateway.evaluations.repository import EvaluationRepository
from greenroom.gateway.evaluations.requests import EvaluationRequests
from greenroom.gateway.evaluations.workflow import EvaluationWorkflow
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.pipeline.pipeline import Pipeline
from greenroom.gateway.pipeline.stage_runner import StageRunner
from greenroom.gateway.submissions.prompt_preview import PromptPreviews
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submitter import Submitter
from greenroom.gateway.workflows import Workflows
from greenroom.rpc.server import Host
from greenroom.stores.open_store import open_store
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Hardware


class Components:
    def __init__(
        self, host: Host, database: Database, hardware: Hardware, budget: Budget, clock: Callable[[], float]
    ) -> None:
        self.host, self.peers, self.hardware, self.budget = host, host.peers, hardware, budget
        self.http_url = ""  # set once the HTTP server listens
        self.workflows = Workflows()

        self.submissions = submissions = SubmissionRepository(
            database, open_store(host.settings.store_uri, host.settings)
        )
        pipeline = Pipeline(host, submissions, self.workflows, StageRunner(host, submissions, hardware.devices))
        self.lifecycle = Lifecycle(host, submissions, pipeline)
        self.submitter = Submitter(host, submissions, self.lifecycle, hardware.devices)
        self.previews = PromptPreviews(host.settings)
        self.chats = ChatRouter(host, submissions)

        self.tokens, self.evaluations = TokenRepository(database), EvaluationRepository(database)
        self.authorizer = Authorizer(
            host, submissions, Authenticator(host.settings, self.tokens), self.evaluations.owner
        )
        self.job_quota = JobQuota(host)

        self.ratings = Ratings(host.peers, submissions)
        self.arena = Arena(host, submissions, self.chats, self.ratings)
        self.retirement = Retirement(host, submissions, self.lifecycle, clock)

        dependencies = Dependencies(host, self.evaluations, ReplyCache(database), submissions, self.chats, self.ratings)
        evaluation = EvaluationWorkflow(dependencies, self.workflows)
        self.evaluation_requests = EvaluationRequests(
            host, self.evaluations, evaluation, self.submitter, self.authorizer
        )

        self.aliases = AliasRepository(database, on_change=submissions.clear_cache)
        self.promotions = Promotions(
            host.settings, self.aliases, submissions, self.ratings, self.lifecycle, self.evaluations
        )
        challenge = ChallengeWorkflow(host, submissions, self.lifecycle, self.arena, self.promotions, self.job_quota)
        self.challenges = ChallengeRequests(database, self.workflows, challenge)
