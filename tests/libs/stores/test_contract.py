"""What every store does, on a folder and on a real MinIO."""

import hashlib
import random

import pytest

from greenroom.core.errors import BadInput, Damaged, NotFound
from greenroom.core.settings import Settings
from greenroom.storage import drafts
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store
from greenroom.v1.resources_pb2 import Draft, File

KEY = "a" * 64


@pytest.fixture(params=["folder", "s3"])
def settings(request, tmp_path):
    return Settings(home=tmp_path / "home", **(request.getfixturevalue("s3") if request.param == "s3" else {}))


@pytest.fixture
def store(settings):
    return open_store(settings.store_uri, settings)


def drafted(store, **contents):
    for name, data in contents.items():
        store.write(f"drafts/{KEY}/{name}", data)
    files = [File(path=n, size_bytes=len(d), sha256=hashlib.sha256(d).hexdigest()) for n, d in contents.items()]
    return Draft(key=KEY, files=files)


@pytest.mark.parametrize("size", [0, 1000, 11 * 2**20])
def test_files_come_back_as_they_went_in(store, tmp_path, size):
    data = random.Random(size).randbytes(size)
    digest = hashlib.sha256(data).hexdigest()
    (tmp_path / "in").write_bytes(data)
    store.upload("a/b+c.bin", tmp_path / "in", digest)
    store.copy("a/b+c.bin", "d/e")
    store.download("d/e", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    assert store.sha256("d/e") == digest
    assert not size or store.read("d/e", 7, 20) == data[7:27]
    assert {name: entry.size for name, entry in store.list("a").items()} == {"b+c.bin": size}


def test_listing_and_deleting_go_by_whole_names(store):
    for key in ("v1/a", "v1/deep/b", "v10/c"):
        store.write(key, b"x")
    assert set(store.list("v1")) == {"a"}
    assert set(store.list("v1", recursive=True)) == {"a", "deep/b"}
    for key in ("v1", "never/there"):
        store.delete(key)
    assert set(store.list("", recursive=True)) == {"v10/c"}


def test_a_version_changes_with_the_content(store):
    versions = set()
    for data in (b"one", b"two"):
        store.write("a/b", data)
        versions.add(store.list("a")["b"].version)
    assert len(versions) == 2


def test_missing_files_and_paths_that_leave_are_refused(store):
    with pytest.raises(NotFound):
        store.read("nothing")
    for key in ("../outside", "/outside"):
        with pytest.raises(BadInput):
            store.write(key, b"x")


def test_a_draft_becomes_an_artifact_once(store, settings):
    draft = drafted(store, config=b"{}", weights=b"123")
    assert drafts.commit(store, draft) is True
    assert drafts.commit(store, draft) is False
    digest = artifacts.digest_of(reversed(draft.files))
    assert artifacts.read_artifact(store, digest).size_bytes == 5
    assert (artifacts.local_copy(digest, settings) / "weights").read_bytes() == b"123"
    assert store.list("drafts", recursive=True) == {}


def test_a_damaged_draft_loses_only_its_damaged_files_and_makes_no_artifact(store):
    draft = drafted(store, good=b"1", bad=b"2")
    store.write(f"drafts/{KEY}/bad", b"3")
    with pytest.raises(Damaged, match="bad"):
        drafts.commit(store, draft)
    assert set(store.list(f"drafts/{KEY}")) == {"good"}
    with pytest.raises(NotFound):
        artifacts.read_artifact(store, artifacts.digest_of(draft.files))


@pytest.mark.parametrize(("name", "data"), [("weights", b"124"), ("manifest.json", b'{"version": 1, "files": []}')])
def test_a_damaged_artifact_is_never_loaded(store, settings, name, data):
    drafts.commit(store, draft := drafted(store, weights=b"123"))
    digest = artifacts.digest_of(draft.files)
    store.write(f"{artifacts.artifact_prefix(digest)}/{name}", data)
    with pytest.raises(Damaged):
        artifacts.local_copy(digest, settings)


def test_only_old_drafts_are_swept(store):
    drafted(store, weights=b"1")
    drafts.remove_abandoned(store, older_than_seconds=60)
    assert store.list("drafts", recursive=True)
    drafts.remove_abandoned(store, older_than_seconds=-60)
    assert not store.list("drafts", recursive=True)
