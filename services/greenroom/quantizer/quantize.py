"""One quantization from end to end: calibrate, stream the shards into a store, and measure what it cost."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, inspect
from greenroom.formats.profiles import Profile
from greenroom.formats.reading import TensorReader
from greenroom.quantizer.checkpoint_writer import Streaming
from greenroom.quantizer.journal import Journal
from greenroom.quantizer.shards import Converter
from greenroom.stores.source import open_source
from greenroom.stores.store import open_store
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.resources_pb2 import File, Receipt


@dataclass(frozen=True)
class Job:
    checkpoint: Checkpoint
    profile: Profile
    target: str  # a folder or an s3:// prefix
    scratch: Path  # with the same one, a second try goes on where the first ended
    device: str
    calibration: Sequence[Conversation] = ()
    measure: bool = True
    shared_journal: str = ""  # a folder or an s3:// prefix, with which a second try can have another `scratch`


def quantize(job: Job, settings: Settings, report: Report) -> tuple[list[File], Receipt]:
    """Only calibrating, measuring and a GPU import torch."""
    start, checkpoint, scheme = time.perf_counter(), job.checkpoint, job.profile.scheme
    changes_weights = any(map(job.profile.quantizes, checkpoint.tensors))
    with contextlib.closing(TensorReader(checkpoint, report)) as reading:
        journal = Journal(job.scratch, open_store(job.shared_journal, settings) if job.shared_journal else None)
        streaming = Streaming(reading, job.profile, open_store(job.target, settings), journal, settings, report)
        reading.prefetch(streaming.remaining)
        if job.profile.calibrated and changes_weights and streaming.remaining:
            files = streaming.run(_calibrated(job, reading, report))
        else:
            files = streaming.run(Converter(reading, job.profile, job.device))

        receipt = Receipt(
            profile=job.profile.name,
            group_size=(scheme and scheme.group) or None,
            device=job.device,
            bytes_in=checkpoint.size,
            bytes_out=job.profile.size(checkpoint),
            seconds=time.perf_counter() - start,
        )
        if job.measure and changes_weights and scheme:
            from greenroom.quantizer.receipt import measure

            with contextlib.closing(TensorReader(inspect(open_source(job.target, "", settings)), report)) as result:
                receipt.MergeFrom(measure(reading, result, scheme, job.device, report))
            checkpoint.source.check_unchanged()
            receipt.measuring_seconds = time.perf_counter() - start - receipt.seconds
    return files, receipt


def _calibrated(job: Job, reading: TensorReader, report: Report) -> Converter:
    from greenroom.prompts import samples
    from greenroom.quantizer.calibration import Calibrated

    converter = Calibrated(reading, job.profile, job.device, job.scratch / "codes")
    converter.calibrate(job.calibration or samples.calibration(), report)
    return converter
