"""Which of a worker's devices a job can run on."""

from collections.abc import Iterable, Sequence

from greenroom.v1.job_pb2 import Job, Worker
from greenroom.workers.devices import Device


def describe_devices(devices: Iterable[Device], busy: Sequence[str] = ()) -> list[Worker.Device]:
    return [
        Worker.Device(name=d.name, description=d.description, memory_bytes=d.memory_bytes, busy=d.name in busy)
        for d in devices
    ]


def device_label(worker: str, device: str) -> str:
    """A name for a device that is unique among all workers."""
    return f"{device} of {worker}"


def devices_for(job: Job, devices: Sequence[Worker.Device]) -> list[str]:
    """One device for each of the job's processes, or none if too few have the memory. One CPU can run them all."""
    count = job.spec.devices or 1
    if any(d.name == "cpu" and d.memory_bytes >= count * job.memory_bytes["cpu"] for d in devices):
        return ["cpu"] * count
    gpus = [d.name for d in devices if d.name != "cpu" and d.memory_bytes >= job.memory_bytes["cuda"]]
    return gpus[:count] if len(gpus) >= count else []
