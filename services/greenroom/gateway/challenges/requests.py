"""Starts a challenge, or joins the one that the same request has started, and returns its outcome.

A challenge stays open until a caller has received its result or its error. Until then the same request from the same
caller joins it, even if it has ended meanwhile. After that, the request starts a new one on the current votes.
"""

import uuid

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.database import Database
from greenroom.core.errors import NotFound
from greenroom.core.names import SubmissionName, fingerprint
from greenroom.core.progress import Report
from greenroom.gateway.auth.identity import CALLER
from greenroom.gateway.challenges.workflow import ChallengeWorkflow
from greenroom.gateway.tables import open_challenges
from greenroom.gateway.workflows import Workflows
from greenroom.v1.alias_pb2 import Challenge, CreateChallengerRequest
from greenroom.v1.job_pb2 import GetJobRequest


class ChallengeRequests:
    def __init__(self, database: Database, workflows: Workflows, workflow: ChallengeWorkflow) -> None:
        self._database, self._workflows, self._workflow = database, workflows, workflow
        workflows.register("challenge", workflow.run)

    async def start_or_join(self, request: CreateChallengerRequest, hub_token: str, report: Report) -> Challenge:
        """Cancelling this call does not stop the challenge."""
        user, role, _ = CALLER.get()
        new_id = f"challenges/{uuid.uuid4().hex}"
        workflow_id = await self._open(fingerprint(user, role, request.SerializeToString(deterministic=True)), new_id)
        if workflow_id != new_id:
            report("joining the challenge that was started earlier, on the votes that it had then", 0, 0)
        self._workflow.hub_tokens[workflow_id] = hub_token
        self._workflow.listeners.append(listener := (workflow_id, report))
        try:
            request_json = json_format.MessageToJson(request)
            await self._workflows.start("challenge", workflow_id, workflow_id, request_json, user, role)
            ids = await self._workflows.result(workflow_id)
        except Exception:
            if await self._workflows.has_ended(workflow_id):
                await self._close(workflow_id)
            raise
        finally:
            self._workflow.listeners.remove(listener)
        try:
            challenge = await self._outcome(SubmissionName(request.incumbent).id, *ids)
        except NotFound:  # as when the alias has been removed. After an outage it stays open, for the caller's retry
            await self._close(workflow_id)
            raise
        await self._close(workflow_id)
        return challenge

    async def _outcome(self, named: str, job_name: str, challenger: str, incumbent: str, judge: str) -> Challenge:
        """How the challenger stands now. If the incumbent was `named` by an alias, a winner is promoted at once."""
        workflow = self._workflow
        job = await workflow.host.peers.trainer.GetJob(GetJobRequest(name=job_name, brief=True))
        return Challenge(
            job=job,
            comparison=await workflow.promotions.compare(challenger, incumbent, judge),
            promotion=await workflow.promotions.promote(named, challenger, judge) if named != incumbent else None,
            submission=(await workflow.submissions.get(challenger)).submission,
        )

    async def _open(self, request_hash: str, new_id: str) -> str:
        """The workflow id of the request's open challenge. If there is none, `new_id` is stored as that."""

        def find_or_insert(connection: sa.Connection) -> str:
            if row := connection.execute(open_challenges.select().filter_by(request_hash=request_hash)).first():
                return str(row.workflow_id)
            connection.execute(open_challenges.insert().values(request_hash=request_hash, workflow_id=new_id))
            return new_id

        return await self._database.write(find_or_insert)

    async def _close(self, workflow_id: str) -> None:
        self._workflow.hub_tokens.pop(workflow_id, None)
        await self._database.write(lambda c: c.execute(open_challenges.delete().filter_by(workflow_id=workflow_id)))
