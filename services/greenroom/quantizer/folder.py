"""Quantizes into a local folder without a mesh, for `greenroom quantize`."""

import json
from pathlib import Path

from filelock import FileLock, Timeout

from greenroom.core.errors import BadInput, WrongState
from greenroom.core.io import disk
from greenroom.core.io.proto_json import to_document
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.formats.profiles import AUTO, canonical, kl_limit, over_limit
from greenroom.quantizer import plan
from greenroom.stores.artifacts import RECEIPT
from greenroom.stores.source import Source
from greenroom.v1.resources_pb2 import Receipt
from greenroom.v1.submission_pb2 import Spec
from greenroom.workers.devices import confine_to_first_device


def quantize_to_folder(
    source: Source, spec: Spec, out: Path, settings: Settings, report: Report, measure: bool = True
) -> Receipt:
    """An interrupted run leaves a hidden journal in `out`, from which the same command resumes."""
    checkpoint, profiles = plan.validate(source, spec.profile)
    limit = kl_limit(spec)
    measure &= "tokenizer.json" in source.files
    if not measure and (spec.HasField("max_kl") or canonical(spec.profile) == AUTO):
        raise BadInput("a KL limit needs the receipt, which needs the model's tokenizer.json and no --no-receipt")
    key = plan.work_key(source.revision, canonical(spec.profile), spec.calibration, settings)
    scratch = out / f".greenroom-{key[:16]}"
    if not scratch.exists():
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise BadInput(f"{out} exists and is not an empty folder; name a new one, so that nothing is overwritten")
        disk.require_room(out, profiles[0].size(checkpoint))
    device = confine_to_first_device(settings)
    from greenroom.quantizer.quantize import Job, quantize  # Numba reads its thread count when it is imported

    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(scratch / "lock", timeout=0):
            for profile in profiles:
                if not (journal := scratch / profile.name).exists():  # any files here are from another profile
                    _remove(*(set(out.iterdir()) - {scratch}), *(path for path in scratch.iterdir() if path.is_dir()))
                job = Job(checkpoint, profile, str(out.absolute()), journal, device.kind, spec.calibration, measure)
                if not (problem := over_limit(receipt := quantize(job, settings, report)[1], limit)):
                    break
    except Timeout:
        raise WrongState(f"another command is writing to {out}") from None
    except BadInput:  # a retry cannot succeed, and this command wrote everything in `out`
        _remove(*out.iterdir())
        raise
    if measure:
        disk.write_atomically(out / RECEIPT, json.dumps(to_document(receipt), indent=2).encode())
    disk.remove(scratch)
    if problem:
        raise WrongState(f"{problem}. The result is in {out}")
    return receipt


def _remove(*paths: Path) -> None:
    for path in paths:
        disk.remove(path)
