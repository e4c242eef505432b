import hashlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from greenroom.client import Client
from greenroom.client.upload import upload as upload_folder
from greenroom.core.errors import Aborted, BadInput, Damaged, Exhausted, WrongState
from greenroom.core.settings import Settings
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.resources_pb2 import File
from greenroom.v1.storage_pb2 import CreateUploadRequest, FinishUploadRequest, WriteUploadRequest
from tests.support.mesh import QUICK
from tests.support.models import save_model


def create(client, data, path="file", size=None):
    file = File(path=path, size_bytes=size or len(data), sha256=hashlib.sha256(data).hexdigest())
    return client.stub.CreateUpload(CreateUploadRequest(files=[file]))


def write(client, upload, offset, data, path="file"):
    client.stub.WriteUpload(iter([WriteUploadRequest(name=upload.name, path=path, offset=offset, data=data)]))


def test_an_upload_goes_on_where_it_stopped(client):
    write(client, upload := create(client, b"resumable"), 0, b"resu")
    with pytest.raises(WrongState, match="not arrived"), translating_rpc_errors():
        client.stub.FinishUpload(FinishUploadRequest(name=upload.name))
    with pytest.raises(Aborted), translating_rpc_errors():
        write(client, upload, 5, b"able")
    write(client, upload, 2, b"su")  # a repeat changes nothing
    assert create(client, b"resumable").received_bytes == {"file": 4}
    write(client, upload, 4, b"mable")
    assert client.stub.FinishUpload(FinishUploadRequest(name=upload.name)).size_bytes == 9
    assert create(client, b"resumable").received_bytes == {"file": 9}


def test_bytes_that_do_not_match_their_hash_are_discarded(client):
    write(client, upload := create(client, b"right"), 0, b"wrong")
    with pytest.raises(Damaged), translating_rpc_errors():
        client.stub.FinishUpload(FinishUploadRequest(name=upload.name))
    assert create(client, b"right").received_bytes == {"file": 0}


@pytest.mark.parametrize("path", ["../up", "a/b", ".draft", "manifest.json"])
def test_no_name_leaves_the_upload(client, path):
    with pytest.raises(BadInput), translating_rpc_errors():
        create(client, b"x", path)
    with pytest.raises(BadInput), translating_rpc_errors():
        write(client, create(client, b"x"), 0, b"x", path)


def test_an_upload_over_the_limit_is_refused_before_it_starts(client):
    with pytest.raises(Exhausted, match="over the limit"), translating_rpc_errors():
        create(client, b"", size=2**50)


def test_a_remote_client_uploads_its_folder_through_a_broken_stream(client, tmp_path):
    folder, sent = save_model(tmp_path / "from-afar", seed=11, shard_size="60KB"), []

    class Reset(grpc.RpcError):
        code, details, trailing_metadata = lambda _: grpc.StatusCode.UNAVAILABLE, lambda _: "reset", lambda _: ()

    with Client(client.status().grpc_address) as remote:
        real = remote.stub.WriteUpload

        def breaks_once(chunks):
            batch = [next(chunks) for _ in range(3)] if not sent else list(chunks)
            sent.append([chunk.path for chunk in batch])
            real(iter(batch))
            if len(sent) == 1:
                raise Reset

        remote.stub.WriteUpload = breaks_once
        record = remote.submit(folder, QUICK)
    assert (record.submission_id, record.status) == ("from-afar_v1", record.STATUS_DEPLOYED)
    assert sorted(sent[0] + sent[1]) == sorted(path.name for path in folder.iterdir())
    client.teardown(record.submission_id)


def test_clients_that_upload_the_same_folder_at_once_all_succeed(client, tmp_path):
    folder = save_model(tmp_path / "crowded", intermediate_size=16384)
    with ThreadPoolExecutor(5) as pool:
        digests = set(pool.map(lambda _: upload_folder(folder, client.stub, Settings(), lambda *_: None), range(5)))
    assert len(digests) == 1
