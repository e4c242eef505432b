"""The process that quantizes one checkpoint into a draft."""

from pathlib import Path

from google.protobuf import json_format

from greenroom.quantizer import plan
from greenroom.quantizer.quantize import quantize
from greenroom.stores.artifacts import draft_prefix
from greenroom.stores.source import open_source
from greenroom.stores.store import open_store
from greenroom.v1.quantizer_pb2 import Quantization
from greenroom.v1.resources_pb2 import Draft
from greenroom.workers import child


def work(process: child.Child) -> None:
    job, settings = process.job, process.settings
    attributes = {"profile": job["profile"], "device": process.device}
    with process.telemetry.tracer.start_as_current_span("write shards", attributes=attributes):
        source = open_source(job["source"], job["revision"], settings, job["hub_token"])
        checkpoint, profile = plan.checked(source, job["profile"])
        draft = open_store(f"{settings.store_uri.rstrip('/')}/{draft_prefix(job['key'])}", settings)
        files = quantize(
            checkpoint, profile, draft, Path(job["scratch"]), process.device, settings.shard_bytes, process.report
        )
    result = Quantization(
        draft=Draft(key=job["key"], files=files), bytes_in=checkpoint.size, bytes_out=profile.size(checkpoint)
    )
    process.send(result=json_format.MessageToDict(result))


if __name__ == "__main__":
    child.run("quantizer", work)
