"""Runs one quantization: calibrates, streams the shards into a store, and measures the loss of quality."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, inspect
from greenroom.formats.profiles import Profile
from greenroom.formats.tensor_reader import TensorReader
from greenroom.quantizer.checkpoint_writer import CheckpointWriter
from greenroom.quantizer.journal import Journal
from greenroom.quantizer.shards import Converter
from greenroom.stores.open_source import open_source
from greenroom.stores.open_store import open_store
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.resources_pb2 import File, Receipt


@dataclass(frozen=True)
class Job:
    checkpoint: Checkpoint
    profile: Profile
    target: str  # a folder or an s3:// prefix
    scratch: Path  # a retry with the same folder resumes
    device: str
    calibration: Sequence[Conversation] = ()
    measure: bool = True
    shared_journal: str = ""  # a folder or an s3:// prefix that lets a retry resume with another `scratch`


def quantize(job: Job, settings: Settings, report: Report) -> tuple[list[File], Receipt]:
    """Returns the stored files and the receipt. It imports torch only to calibrate, to measure or to use a GPU."""
    start, checkpoint, scheme = time.perf_counter(), job.checkpoint, job.profile.scheme
    changes_weights = any(map(job.profile.quantizes, checkpoint.tensors))
    with contextlib.closing(TensorReader(checkpoint, report)) as reader:
        journal = Journal(job.scratch, open_store(job.shared_journal, settings) if job.shared_journal else None)
        writer = CheckpointWriter(reader, job.profile, open_store(job.target, settings), journal, settings, report)
        reader.prefetch(writer.remaining)
        if job.profile.calibrated and changes_weights and writer.remaining:
            files = writer.run(_calibrate(job, reader, report))
        else:
            files = writer.run(Converter(reader, job.profile, job.device))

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
                receipt.MergeFrom(measure(reader, result, scheme, job.device, report))
            checkpoint.source.check_unchanged()
            receipt.measuring_seconds = time.perf_counter() - start - receipt.seconds
    return files, receipt


def _calibrate(job: Job, reader: TensorReader, report: Report) -> Converter:
    from greenroom.prompts import samples
    from greenroom.quantizer.calibration import GptqConverter

    converter = GptqConverter(reader, job.profile, job.device, job.scratch / "codes")
    converter.calibrate(job.calibration or samples.calibration(), report)
    return converter
