"""The quantizer alone: from a source to a folder of the user's."""

import os
from pathlib import Path

from filelock import FileLock, Timeout

from greenroom.core import disk
from greenroom.core.errors import BadInput, Exhausted, WrongState
from greenroom.core.names import byte_size
from greenroom.core.settings import Settings
from greenroom.quantizer import plan
from greenroom.stores.folder import FolderStore
from greenroom.stores.source import Report, Source
from greenroom.v1.submission_pb2 import Receipt
from greenroom.workers.devices import environment, find_hardware


def quantize_to_folder(source: Source, profile_name: str, out: Path, settings: Settings, report: Report) -> Receipt:
    """An interrupted run leaves a hidden journal in `out`, from which the same command goes on."""
    checkpoint, profile = plan.checked(source, profile_name)
    scratch = out / f".greenroom-{plan.work_key(source.revision, profile.name, settings.shard_bytes)[:16]}"
    if not scratch.exists():
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise BadInput(f"{out} exists and is not an empty folder; name a new one, so that nothing is overwritten")
        if (needed := profile.size(checkpoint)) > (free := disk.free_bytes(out.absolute())):
            raise Exhausted(f"too little disk: {out} needs {byte_size(needed)}, and {byte_size(free)} is free")
    device = find_hardware(settings).devices[0]
    os.environ.update(environment(device, settings))
    from greenroom.quantizer.quantize import quantize  # Numba reads its thread count when it is imported

    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(scratch / "lock", timeout=0):
            quantize(checkpoint, profile, FolderStore(out), scratch, device.name, settings.shard_bytes, report)
    except Timeout:
        raise WrongState(f"another command is writing to {out}") from None
    except BadInput:  # no second try can finish this, and all that is in `out` is ours
        for entry in out.iterdir():
            disk.remove(entry)
        raise
    disk.remove(scratch)
    return Receipt(bytes_in=checkpoint.size, bytes_out=profile.size(checkpoint))
