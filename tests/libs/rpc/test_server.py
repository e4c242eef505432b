"""What every service does, checked on the running mesh with plain gRPC."""

import asyncio
import contextlib
import json
import urllib.error
import urllib.request

import grpc
import httpx2
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.rpc.error_details_pb2 import BadRequest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status
from starlette.responses import JSONResponse

from greenroom.core.errors import BadInput
from greenroom.core.settings import Settings
from greenroom.protocols.origin_check import OriginCheck
from greenroom.rpc.listening import check_exposure
from greenroom.rpc.policy import channel_options
from greenroom.rpc.progress import Operation
from greenroom.rpc.server import serving
from greenroom.storage.service import SERVICE
from greenroom.v1 import gateway_pb2


def test_every_service_has_health_and_reflection(client):
    services = client.status().services
    assert len(services) == 7
    for service in services:
        name = f"greenroom.v1.{service.name.title().replace('_', '')}Service"
        with grpc.insecure_channel(service.address) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name)).status == 1
            assert DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName(name).methods


def test_invalid_requests_get_standard_error_details(client):
    with pytest.raises(grpc.RpcError) as error:
        client.stub.CreateSubmission(gateway_pb2.CreateSubmissionRequest(upload="nonsense"))
    status, request = rpc_status.from_call(error.value), BadRequest()
    assert status.code == 3 and status.details[1].Unpack(request)
    assert [violation.field for violation in request.field_violations] == ["model", "upload"]


def test_every_call_has_a_deadline_and_only_safe_ones_are_retried():
    service = gateway_pb2.DESCRIPTOR.services_by_name["GatewayService"]
    config = json.loads(dict(channel_options(service))["grpc.service_config"])["methodConfig"]
    assert {entry["name"][0]["method"] for entry in config if entry["timeout"]} == set(service.methods_by_name)
    retried = {entry["name"][0]["method"] for entry in config if "retryPolicy" in entry}
    assert "GetSubmission" in retried and "RetrySubmission" not in retried


def test_another_sites_page_cannot_use_the_mesh(client):
    url = client.status().http_url
    port = url.rpartition(":")[2]

    def get(**headers):
        return urllib.request.urlopen(urllib.request.Request(f"{url}/v1/mesh", headers=headers)).status

    assert get(Origin=url) == get(Host=f"localhost:{port}") == get(Host=f"[::1]:{port}") == 200
    rebound = {"Host": f"example.com:{port}", "Origin": f"http://example.com:{port}"}
    others = [{"Origin": origin} for origin in ("http://example.com", "null", "http://127.0.0.1:1")]
    for headers in (*others, rebound, {"Host": "127.0.0.1.example.com"}):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            get(**headers)


@pytest.mark.parametrize(("origin", "status"), [("https://Arena.example.com", 200), ("https://example.com", 403)])
def test_a_proxys_name_can_be_allowed(origin, status):
    async def ask():
        doorman = OriginCheck(
            JSONResponse({}), Settings(allowed_hosts="arena.example.com", insecure=True), has_tokens=False
        )
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(doorman)) as client:
            return await client.post("http://127.0.0.1:8080/", headers={"origin": origin})

    assert asyncio.run(ask()).status_code == status


def test_listening_beyond_loopback_needs_an_opt_out(settings):
    with pytest.raises(BadInput, match="GREENROOM_INSECURE"):
        asyncio.run(serving(SERVICE, settings.model_copy(update={"host": "0.0.0.0"})).__aenter__())


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        ({}, ["ADMIN_TOKEN", "TLS_CERTIFICATE"]),
        ({"plaintext": True}, ["ADMIN_TOKEN"]),
        ({"admin_token": "a" * 16}, ["TLS_CERTIFICATE"]),
        ({"admin_token": "a" * 16, "plaintext": True}, []),
        ({"insecure": True}, []),
    ],
)
def test_the_front_needs_a_token_and_tls_or_an_opt_out(given, missing):
    settings = Settings(host="0.0.0.0", **given)
    with pytest.raises(BadInput, match="(?s)" + ".*".join(missing)) if missing else contextlib.nullcontext() as error:
        check_exposure(settings, bool(settings.admin_token), "admin_token", is_front=True)
    assert not missing or len(error.value.faults) == len(missing)


def test_shared_work_ends_only_when_its_last_follower_leaves():
    async def work(report):
        report("working", 1, 2)
        await asyncio.sleep(30)

    async def scenario():
        operation = Operation(work)
        first, second = operation.follow(), operation.follow()
        assert (await anext(first)).activity == (await anext(second)).activity == "working"
        await first.aclose()
        assert not operation.task.cancelling()
        await second.aclose()
        assert operation.task.cancelling()

    asyncio.run(scenario())
