"""The devices that work may use, found without importing torch."""

import contextlib
import functools
import importlib.util
import math
import os
import platform
import runpy
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil

from greenroom.core.errors import BadInput, Fault
from greenroom.core.settings import Settings
from greenroom.core.units import MIB

USABLE_MEMORY_FRACTION = 0.9
MIN_CAPABILITY = 7.5
DESKTOP_BYTES = 1024 * MIB


class Device(NamedTuple):
    name: str  # as torch names it
    description: str
    memory_bytes: int
    uuid: str = ""

    @property
    def kind(self) -> str:
        """The device's name, "cpu" or "cuda", inside a process that `environment` has confined to it."""
        return self.name.partition(":")[0]

    @property
    def title(self) -> str:
        """The device's name in a message for users."""
        return "the CPU" if self.kind == "cpu" else f"GPU {self.name}"


class Hardware(NamedTuple):
    devices: list[Device]
    warnings: list[str]


def find_hardware(settings: Settings) -> Hardware:
    """The devices of this machine that the settings select, and a warning for each GPU that cannot be used."""
    description = f"{platform.machine()}, {thread_count(settings)} threads"
    cpu = Device("cpu", description, settings.memory_bytes or _host_memory())
    if settings.devices == "cpu":
        return Hardware([cpu], [])
    usable, warnings = [], []
    for gpu, capability in _nvidia_gpus():
        if reason := _why_unusable(capability):
            warnings.append(f"{gpu.name} ({gpu.description}) is not used: {reason}")
        else:
            usable.append(gpu._replace(memory_bytes=settings.memory_bytes or gpu.memory_bytes))
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        warnings.append("the Apple GPU is not used: Greenroom runs on CUDA or the CPU")
    if settings.devices == "auto":
        return Hardware(usable or [cpu], warnings)
    names = {name.strip() for name in settings.devices.split(",")}
    chosen = [gpu for gpu in usable if names == {"cuda"} or gpu.name in names]
    if len(chosen) < len(names):
        found = "; ".join(warnings) or f"the usable GPUs are: {', '.join(gpu.name for gpu in usable) or 'none'}"
        raise BadInput.of(Fault("setting devices", f"{settings.devices} cannot be used; {found}"))
    return Hardware(chosen, warnings)


def working_hardware(settings: Settings) -> Hardware:
    """The devices for predictors, quantizing and jobs. On Kubernetes, each is a slot for one Job of this replica."""
    if settings.runtime == "process":
        return find_hardware(settings)
    cluster = settings.kubernetes
    names = [f"cuda:{index}" for index in range(cluster.jobs)] if cluster.gpu else ["cpu"]
    return Hardware([Device(name, cluster.gpu or "a pod", cluster.device_bytes) for name in names], [])


def working_threads(settings: Settings) -> int:
    """The threads of a worker on `working_hardware`. A pod sees all its node's cores, but may use only its quota."""
    return thread_count(settings) if settings.runtime == "process" else math.ceil(settings.kubernetes.cpus)


def thread_count(settings: Settings) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return settings.threads or cores


def _host_memory() -> int:
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):  # not in a container, or one with no limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(total * USABLE_MEMORY_FRACTION)


def busy_gpus(devices: list[Device]) -> list[str]:
    """The names of the GPUs on which programs use more memory than a desktop would."""
    rows = (line.partition(", ") for line in _nvidia_smi("uuid,memory.used"))
    used = {uuid: int(mebibytes) * MIB for uuid, _, mebibytes in rows if mebibytes.isdigit()}
    return [device.name for device in devices if used.get(device.uuid, 0) > DESKTOP_BYTES]


def _nvidia_smi(fields: str) -> list[str]:
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _nvidia_gpus() -> list[tuple[Device, float]]:
    lines = _nvidia_smi("index,uuid,name,memory.total,compute_cap")
    gpus, visible = [], os.getenv("CUDA_VISIBLE_DEVICES")
    for index, uuid, name, mebibytes, capability in (line.split(", ") for line in lines if line.count(", ") == 4):
        if visible is not None and not {index, uuid} & set(visible.replace(" ", "").split(",")):
            continue
        # A GPU that shares the host's memory reports none of its own.
        memory = int(int(mebibytes) * MIB * USABLE_MEMORY_FRACTION) if mebibytes.isdigit() else _host_memory()
        gpus.append((Device(f"cuda:{index}", name, memory, uuid), float(capability)))
    return gpus


def _why_unusable(capability: float) -> str | None:
    if not _torch_has_cuda():
        return "the installed torch is not a CUDA build; reinstall torch for CUDA"
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed, and has wheels for Linux only"
    if capability < MIN_CAPABILITY:
        return f"its compute capability is {capability}, and {MIN_CAPABILITY} is needed"
    return None


@functools.cache
def _torch_has_cuda() -> bool:
    torch = importlib.util.find_spec("torch")
    return bool(torch and torch.origin and runpy.run_path(str(Path(torch.origin).with_name("version.py")))["cuda"])


def confine_to_first_device(settings: Settings) -> Device:
    """Confines this process to one device. Call it before torch is imported."""
    device = find_hardware(settings).devices[0]
    os.environ.update(environment(device, settings))
    return device


def environment(device: Device, settings: Settings) -> dict[str, str]:
    """The environment variables that confine a process to a device."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(settings.threads)) if settings.threads else {}
    return {"CUDA_VISIBLE_DEVICES": device.uuid, **limits}
