import random

import pytest

from greenroom.core.errors import Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.settings import Settings
from greenroom.stores.open_store import open_store


@pytest.fixture
def upload(s3, tmp_path):
    """Uploads four parts with a new client, as a new process would, and checks what arrived."""

    def run(seed=0):
        path, store = tmp_path / "shard", open_store(s3["store"], Settings(**s3, backoff_seconds=0.01))
        path.write_bytes(random.Random(seed).randbytes(16 * 2**20))
        store.upload("a/shard", path, disk.sha256(path))
        assert store.sha256("a/shard") == disk.sha256(path)

    return run


def test_resets_and_refusals_resend_only_their_parts(upload, proxy):
    faults = {2: ["reset", "reset"], 3: [403, 503]}
    proxy.fault = lambda method, part: faults[part].pop() if faults.get(part) else None
    upload()
    assert sorted(proxy.parts) == [1, 2, 3, 4] and faults == {2: [], 3: []}


@pytest.mark.parametrize("fault", ["reset", 403])
def test_an_upload_that_gave_up_goes_on_with_the_missing_part(upload, proxy, fault):
    proxy.fault = lambda method, part: fault if part == 3 else None
    with pytest.raises(Unavailable) as error:
        upload()
    assert "Signature" not in str(error.value)
    proxy.fault = lambda method, part: None
    upload()
    assert sorted(proxy.parts[:3]) == [1, 2, 4] and proxy.parts[3:] == [3]


def test_other_content_does_not_resume(upload, proxy):
    proxy.fault = lambda method, part: "reset" if part == 3 else None
    with pytest.raises(Unavailable):
        upload(seed=1)
    proxy.fault = lambda method, part: None
    upload(seed=2)
    assert len(proxy.parts) == 3 + 4


def test_a_lost_answer_to_complete_loses_nothing(upload, proxy):
    faults = ["lose_answer"]
    proxy.fault = lambda method, part: faults.pop() if method == "POST" and faults else None
    upload()
    assert sorted(proxy.parts) == [1, 2, 3, 4] and not faults


def test_a_missing_bucket_is_named_and_not_retried(s3):
    with pytest.raises(WrongState, match="NoSuchBucket"):
        open_store("s3://not-there/x", Settings(**s3)).list("")
