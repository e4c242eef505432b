import subprocess
from types import SimpleNamespace

import pytest

from greenroom.core.errors import BadInput
from greenroom.core.settings import Settings
from greenroom.workers import devices

LISTING = "0, GPU-a, NVIDIA L40S, 46068, 8.9\n1, GPU-b, Tesla P100, 16384, 6.0\n"


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=LISTING))
    monkeypatch.setattr(devices.importlib.util, "find_spec", lambda name: True)
    monkeypatch.setattr(devices, "_torch_has_cuda", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_usable_gpus_are_chosen_and_the_others_explained():
    found, warnings = devices.find_hardware(Settings())
    assert [(device.name, device.description) for device in found] == [("cuda:0", "NVIDIA L40S")]
    assert devices.environment(found[0], Settings()) == {"CUDA_VISIBLE_DEVICES": "GPU-a"}
    assert "cuda:1 (Tesla P100) is not used: its compute capability is 6.0" in warnings[0]


def test_a_cpu_build_of_torch_beside_a_gpu_is_a_warning(monkeypatch):
    monkeypatch.setattr(devices, "_torch_has_cuda", lambda: False)
    found, warnings = devices.find_hardware(Settings())
    assert found[0].name == "cpu" and "not a CUDA build" in warnings[0]


@pytest.mark.parametrize(("visible", "name"), [("", "cpu"), ("1", "cpu"), ("1,0", "cuda:0"), ("GPU-a", "cuda:0")])
def test_gpus_that_the_user_has_hidden_stay_hidden(monkeypatch, visible, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [device.name for device in devices.find_hardware(Settings()).devices] == [name]


def test_naming_a_device_that_cannot_be_used_is_bad_input():
    with pytest.raises(BadInput, match="cuda:1 cannot be used"):
        devices.find_hardware(Settings(devices="cuda:1"))


def test_a_gpu_is_taken_when_another_program_fills_it(monkeypatch):
    gpus = [devices.Device(f"cuda:{at}", "L40S", 2**35, f"GPU-{at}") for at in range(3)]
    used = "GPU-0, 40000\nGPU-1, 3\nGPU-2, [N/A]\nGPU-9, 40000\n"
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=used))
    assert devices.busy_gpus(gpus) == ["cuda:0"]
