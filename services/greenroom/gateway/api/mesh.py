"""RPC handlers for the mesh as a whole: its status, its traces and its garbage."""

import asyncio
from dataclasses import dataclass
from typing import Any

from greenroom.core.names import EvaluationName, JobName, root_span_id
from greenroom.gateway import mesh_status
from greenroom.gateway.components import Components
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.job_pb2 import GetJobRequest
from greenroom.v1.storage_pb2 import CollectGarbageRequest, Garbage
from greenroom.v1.submission_pb2 import Span


@dataclass
class MeshHandlers:
    gateway: Components

    async def GetMesh(self, request: pb.GetMeshRequest, context: Any) -> pb.Mesh:
        gateway = self.gateway
        return await mesh_status.describe(gateway.host, gateway.http_url, gateway.hardware, gateway.budget)

    async def GetTrace(self, request: pb.GetTraceRequest, context: Any) -> pb.Trace:
        if JobName.is_full(name := request.name.removesuffix("/trace")):
            job = await self.gateway.peers.trainer.GetJob(GetJobRequest(name=name, brief=True))
            stage = "train" if job.HasField("spec") else "merge"
            root = Span(name=stage, service="trainer", start_time=job.create_time)
            root.trace_id, root.span_id = job.trace_id, root_span_id(job.trace_id)
        elif EvaluationName.is_full(name):
            run = await self.gateway.evaluations.get(name)
            root = Span(name="evaluation", service="gateway", start_time=run.evaluation.create_time)
            root.trace_id, root.span_id = run.evaluation.trace_id, run.root_span_id
        else:
            record = await self.gateway.submissions.get(name)
            root = Span(name="submission", service="gateway", start_time=record.submission.create_time)
            root.trace_id, root.span_id = record.submission.trace_id, record.root_span_id
        spans = await asyncio.to_thread(self.gateway.host.telemetry.traces.read, root.trace_id)
        if spans and all(span.span_id != root.span_id for span in spans):  # the root is stored when the first run ends
            spans.insert(0, root)
        return pb.Trace(trace_id=root.trace_id, spans=spans)

    async def CollectGarbage(self, request: CollectGarbageRequest, context: Any) -> Garbage:
        overdue = await self.gateway.retirement.tear_down_overdue(request.dry_run)
        garbage = await self.gateway.peers.storage.CollectGarbage(request)
        garbage.items.extend(Garbage.Item(kind="retired submission", name=name) for name in overdue)
        return garbage
