import pytest

from greenroom.client.specs import parse_spec
from greenroom.core.errors import raise_faults
from greenroom.quantizer.folder import quantize_to_folder
from greenroom.stores.open_source import open_source


@pytest.fixture
def quantize(settings, tmp_path, monkeypatch):
    """Quantizes into small shards, and returns the folder. `run.receipt` is the last receipt."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # restores what the quantizer sets

    def run(folder, profile="int8", out="out", report=lambda *_: None, measure=False, **changes):
        small = settings.model_copy(update={"shard_bytes": 40_000})
        spec, faults = parse_spec({"profile": profile, **changes})
        raise_faults(faults)
        run.receipt = quantize_to_folder(
            open_source(str(folder), "", small), spec, tmp_path / out, small, report, measure
        )
        return tmp_path / out

    return run
