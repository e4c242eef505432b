"""The worker process that quantizes one checkpoint into a draft artifact."""

from google.protobuf import json_format

from greenroom.core.io import disk
from greenroom.quantizer import plan
from greenroom.quantizer.quantize import Job, quantize
from greenroom.stores.artifacts import JOURNAL, draft_prefix
from greenroom.stores.open_source import open_source
from greenroom.v1.quantizer_pb2 import Quantization, QuantizeRequest
from greenroom.v1.resources_pb2 import Draft
from greenroom.workers import child


def work(process: child.Child) -> None:
    settings, key = process.settings, process.payload["key"]
    request = json_format.ParseDict(process.payload["request"], QuantizeRequest())
    attributes = {"profile": request.profile, "device": process.device}
    with process.telemetry.tracer.start_as_current_span("write shards", attributes=attributes):
        source = open_source(request.source, request.revision, settings, request.hub_token)
        checkpoint, (profile,) = plan.validate(source, request.profile)
        target = f"{settings.store_uri.rstrip('/')}/{draft_prefix(key)}"
        scratch = disk.cache_entry(settings.home / "scratch", key, settings.cache_bytes)
        journal = f"{target}/{JOURNAL}"
        job = Job(checkpoint, profile, target, scratch, process.device, request.calibration, shared_journal=journal)
        files, receipt = quantize(job, settings, process.report)
    process.send(result=json_format.MessageToDict(Quantization(draft=Draft(key=key, files=files), receipt=receipt)))


if __name__ == "__main__":
    child.run("quantizer", work)
