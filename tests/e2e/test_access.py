"""A mesh that has an admin token and TLS, used by each kind of caller."""

import contextlib
import json
import re
import shutil
import ssl
import time
from unittest.mock import Mock

import grpc
import httpx2
import pytest
import trustme
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from greenroom.client import BadInput, Client, Exhausted, Forbidden, Unauthenticated, Unavailable
from greenroom.core.settings import Settings
from greenroom.gateway.http import all_routes
from greenroom.rpc.credentials import bearer_metadata, with_metadata
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.job_pb2 import CreateMergeJobRequest, CreateTrainingJobRequest, WatchJobRequest
from greenroom.v1.panel_pb2 import CreatePanelRequest
from tests.support.mesh import HELLO, UNQUANTIZED, Home

ADMIN = "the-admin-token-of-the-tests"
# Listed here and not read from the protos, so that an accidental change of an access rule fails a test.
VOTER_RPCS = {"CreateBattle", "ArenaChat", "CastVote", "GetLeaderboard", "Compare", "GetCaller"}
ADMIN_RPCS = {"ImportVotes", "Retire", "CollectGarbage", "CreateToken", "ListTokens", "DeleteToken"}
ADMIN_RPCS |= {"CreateAlias", "PromoteAlias", "RollbackAlias", "DeleteAlias"}
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


class ClosedHome(Home):
    """A running mesh with TLS, quotas, and tokens for an admin, a voter and two developers."""

    def __init__(self, folder):
        authority, self.authority, self.open_folder = trustme.CA(), folder / "ca.pem", folder / "open"
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := folder / "server.pem")
        settings = {"admin_token": ADMIN, "tls_certificate": pem, "tls_key": pem, "local_worker": False}
        settings |= {
            "quota_submissions": 2,
            "quota_jobs": 1,
            "allowed_sources": f"{self.open_folder}, s3://models/open",
        }
        super().__init__(folder / "home", **settings)
        self.status = self.json("up", "--detach")
        self.tokens = {"admin": ADMIN, "voter": self.json("token", "create", "vic", "--role", "voter")["secret"]}
        self.tokens |= {user: self.connect("admin").create_token(user).secret for user in ("ada", "bob")}

    def owner(self):
        return Client(settings=Settings(home=self.path, admin_token=ADMIN))

    def connect(self, who):
        settings = Settings(home=self.path, tls_ca=self.authority)
        return Client(f"https://{self.status['grpc_address']}", token=self.tokens.get(who, who), settings=settings)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    yield (running := ClosedHome(tmp_path_factory.mktemp("closed")))
    running.stop()
    kept = b"".join(path.read_bytes() for path in running.path.rglob("*") if path.is_file())
    assert not [who for who, secret in running.tokens.items() if secret.encode() in kept]


@pytest.fixture(scope="module")
def adas_submission(mesh, tiny):
    record = mesh.connect("ada").submit(tiny, UNQUANTIZED)
    assert (record.status, record.developer_uid) == (record.STATUS_DEPLOYED, "ada")
    return record.submission_id


@pytest.fixture
def cleanup(mesh, adas_submission):
    """Removes the test's aliases and submissions, which would count against quotas and enter other tests' battles."""
    yield
    admin = mesh.connect("admin")
    for alias in admin.aliases():
        admin.delete_alias(alias.alias_id)
    for record in admin.submissions():
        if record.submission_id != adas_submission:
            admin.teardown(record.submission_id)


def methods_at(channel, token):
    reflection = ProtoReflectionDescriptorDatabase(with_token_on_streams(channel, token))
    pool = DescriptorPool(reflection)
    ours = [pool.FindServiceByName(name) for name in reflection.get_services() if name.startswith("greenroom.")]
    return [method for service in ours for method in service.methods]


def with_token_on_streams(channel, token):
    class AddToken(grpc.StreamStreamClientInterceptor):
        def intercept_stream_stream(self, continuation, details, requests):
            return continuation(details._replace(metadata=[("authorization", f"Bearer {token}")]), requests)

    return grpc.intercept_channel(channel, AddToken())


def status_of(channel, method, token):
    """The status code of an empty request, which changes nothing even if it is authorized."""
    path, channel = (
        f"/{method.containing_service.full_name}/{method.name}",
        with_metadata(channel, bearer_metadata(token)),
    )
    try:
        if method.client_streaming:
            channel.stream_unary(path)(iter([b""]), timeout=30)
        else:
            [*channel.unary_stream(path)(b"", timeout=30)]
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def test_every_rpc_of_the_gateway_refuses_a_missing_token_and_a_wrong_role(mesh):
    service_token = Settings(admin_token=ADMIN).effective_service_token
    tls = grpc.ssl_channel_credentials(mesh.authority.read_bytes())
    with grpc.secure_channel(mesh.status["grpc_address"], tls) as channel:
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            methods_at(channel, "")
        methods = methods_at(channel, mesh.tokens["voter"])
        assert {method.name for method in methods} > VOTER_RPCS | ADMIN_RPCS and len(methods) > 50
        for method in methods:
            for invalid_token in ("", "not-a-token-of-this-mesh", service_token):
                assert status_of(channel, method, invalid_token) == grpc.StatusCode.UNAUTHENTICATED, method.name
            for who, is_allowed in (("voter", method.name in VOTER_RPCS), ("bob", method.name not in ADMIN_RPCS)):
                status = status_of(channel, method, mesh.tokens[who])
                assert status not in REFUSALS if is_allowed else status == REFUSALS[1], (method.name, who)


def test_every_rpc_behind_the_gateway_takes_the_service_token_alone(mesh, adas_submission):
    status, service_token = mesh.connect("admin").status(), Settings(admin_token=ADMIN).effective_service_token
    addresses = [server.address for server in (*status.services, *status.deployments) if server.name != "gateway"]
    assert len(addresses) == 7
    for address in addresses:
        with grpc.insecure_channel(address) as channel:
            methods = methods_at(channel, service_token)
            assert methods
            for method in methods:
                assert {status_of(channel, method, token) for token in ("", *mesh.tokens.values())} == {REFUSALS[0]}


def test_every_route_refuses_a_missing_token_and_a_wrong_role(mesh, adas_submission):
    tls = ssl.create_default_context(cafile=mesh.authority)
    with httpx2.Client(base_url=mesh.status["http_url"], verify=tls, trust_env=False) as http:

        def status(route, who):
            headers = {"authorization": f"Bearer {mesh.tokens[who]}"} if who else {}
            verb = min(route.methods - {"HEAD"})
            return http.request(verb, re.sub(r"\{.*?\}", "nothing", route.path), headers=headers).status_code

        routes = all_routes(servicer=Mock(), authorizer=Mock(), models=Mock())
        public = {route.path for route in routes if status(route, None) != 401}
        assert public == {"/health", "/openapi.json", "/", "/app/{path:path}"} and len(routes) > 60
        for route in (route for route in routes if route.path not in public):
            assert (status(route, "voter") == 403) == (route.name not in VOTER_RPCS), route.path
            assert (status(route, "bob") == 403) == (route.name in ADMIN_RPCS), route.path

        asked = {"model": adas_submission, "messages": [{"role": "user", "content": "Hi"}]}
        assert http.post(
            "/v1/chat/completions", json=asked, headers={"authorization": f"Bearer {mesh.tokens['bob']}"}
        ).is_success


@pytest.mark.usefixtures("cleanup")
def test_developers_change_only_what_is_theirs_within_quotas(mesh, adas_submission):
    ada, bob, admin = map(mesh.connect, ("ada", "bob", "admin"))
    for change in (bob.deactivate, bob.teardown, bob.cancel, bob.retry, bob.redeploy, bob.score, bob.profile):
        with pytest.raises(Forbidden, match="belongs to ada"):
            change(adas_submission)
    admin.create_alias("production", adas_submission)
    with pytest.raises(Forbidden, match="belongs to ada"):
        bob.deactivate("production")
    with pytest.raises(Forbidden, match="move an alias"):
        ada.challenge("production")

    second = ada.resubmit(adas_submission, {"generation_params": {"temperature": 0.5}}).submission_id
    with pytest.raises(Exhausted, match="may have 2 submissions"):
        ada.resubmit(adas_submission)
    ada.deactivate(second)
    third = ada.resubmit(adas_submission, {"generation_params": {"temperature": 0.7}}).submission_id
    with pytest.raises(Exhausted):
        ada.redeploy(second)
    assert bob.resubmit(adas_submission).developer_uid == "bob"
    assert admin.redeploy(second).status == admin.get(third).STATUS_DEPLOYED

    ada.deactivate(second), ada.deactivate(third)
    with pytest.raises(Exhausted, match="once for each member"):
        ada.blend([second, third])
    ada.redeploy(third)

    voter = mesh.connect("voter")
    assert voter.vote(voter.battle(HELLO).name, "left", "somebody else").voter == "vic"
    for play in (voter.stub.CreateBattle, voter.stub.ArenaChat):
        with pytest.raises(Forbidden, match="cannot name"), translating_rpc_errors():
            play(pb.CreateBattleRequest(conversation=HELLO, submissions=[adas_submission]))
    for who, examples in ((ada, 1), (voter, 0)):
        assert (
            len(who.compare(adas_submission, third).examples) + len(who.compare(third, adas_submission).examples)
            == examples
        )


def test_jobs_have_owners_and_a_quota(mesh, tiny, tmp_path):
    ada, bob = mesh.connect("ada"), mesh.connect("bob")
    (data := tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "Hi", "completion": "Hello"}))
    job = ada.train(tiny, data, {"max_length": 64}, wait=False)
    with pytest.raises(Exhausted, match="may have 1 jobs"):
        ada.train(tiny, data, {"max_length": 64, "seed": 2}, wait=False)
    with pytest.raises(Forbidden, match="belongs to ada"):
        bob.cancel_job(job.job_id)
    assert bob.train(tiny, data, {"max_length": 64}, wait=False).job_id != job.job_id
    assert ada.cancel_job(job.job_id).developer_uid == "ada"


def test_a_caller_cannot_have_the_server_read_its_own_files_or_call_a_host(mesh, adas_submission, tiny):
    mesh.open_folder.mkdir(exist_ok=True)
    (mesh.open_folder / "link").symlink_to(tiny)
    stub, upload = mesh.connect("bob").stub, f"sha256:{'0' * 64}"
    private = [str(tiny), f"{mesh.open_folder}/link", f"{mesh.open_folder}/../home", f"{mesh.open_folder}-not"]
    for name in (*private, "s3://models/opener", "s3://models/open/../closed"):
        merge = CreateMergeJobRequest(recipe={"merge_method": "linear", "models": [{"model": name}, {"model": "a/b"}]})
        panel = {"model": "a/b", "objectives": [{"name": "length", "judge": f"{name}#label"}]}
        for call, request in [
            (stub.CreateSubmission, pb.CreateSubmissionRequest(model=name)),
            (stub.CreateSubmission, pb.CreateSubmissionRequest(model="x", upload=upload, spec={"reward_model": name})),
            (
                stub.ResubmitSubmission,
                pb.ResubmitSubmissionRequest(name=f"submissions/{adas_submission}", spec={"reward_model": name}),
            ),
            (stub.CreateTrainingJob, CreateTrainingJobRequest(model=name, data={"upload": upload})),
            (stub.CreateMergeJob, merge),
            (stub.CreatePanel, CreatePanelRequest(spec=panel)),
            (stub.CreatePanel, CreatePanelRequest(spec={"model": name})),
            (lambda asked: [*stub.RunArena(asked)], pb.RunArenaRequest(judge=name)),
        ]:
            with pytest.raises(Forbidden, match="ALLOWED_SOURCES"), translating_rpc_errors():
                call(request)
    unread = mesh.owner().stub.CreateSubmission(pb.CreateSubmissionRequest(model=f"{tiny}-to-come"))
    for call, request in [
        (stub.ResubmitSubmission, pb.ResubmitSubmissionRequest(name=unread.name)),
        (stub.RenderPrompt, pb.RenderPromptRequest(submission=unread.name, conversation=HELLO)),
    ]:
        with pytest.raises(Forbidden, match="ALLOWED_SOURCES"), translating_rpc_errors():
            call(request)
    with pytest.raises(Forbidden, match="ALLOWED_ENDPOINTS"):
        mesh.connect("admin").submit(mesh.status["http_url"])
    with pytest.raises(BadInput, match="not a folder with files"), translating_rpc_errors():
        stub.CreateSubmission(pb.CreateSubmissionRequest(model=f"{mesh.open_folder}/none", validate_only=True))


def test_only_the_homes_owner_may_name_its_folders(mesh, tiny):
    """An admin's token is not enough, even on loopback: the request may have come through a proxy."""
    request = pb.CreateSubmissionRequest(model=str(tiny), validate_only=True)
    with pytest.raises(Forbidden, match="ALLOWED_SOURCES"), translating_rpc_errors():
        mesh.connect("admin").stub.CreateSubmission(request)
    assert mesh.owner().stub.CreateSubmission(request).model_size


def test_no_link_and_no_adapter_leads_out_of_the_allowed_sources(mesh, tiny):
    inside = shutil.copytree(tiny, mesh.open_folder / "inside")
    for name, target in (("linked-in", inside), ("linked-out", tiny)):
        (mesh.open_folder / name).mkdir()
        for path in target.iterdir():
            (mesh.open_folder / name / path.name).symlink_to(path)
    for name, base in (("absolute", str(tiny)), ("relative", "../../home"), ("bucket", "s3://models/closed")):
        (mesh.open_folder / name).mkdir()
        (mesh.open_folder / name / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))
    (mesh.path / "config.json").write_text("{}")

    def check(name):
        request = pb.CreateSubmissionRequest(model=str(mesh.open_folder / name), validate_only=True)
        with translating_rpc_errors():
            return mesh.connect("bob").stub.CreateSubmission(request)

    assert check("linked-in").model_size
    for name in ("linked-out", "absolute", "relative", "bucket"):
        with pytest.raises(Forbidden, match="leads out of"):
            check(name)


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_a_revoked_or_expired_token_loses_its_open_streams(mesh, tiny, tmp_path, end):
    admin = mesh.connect("admin")
    (data := tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "Hi", "completion": "Hello"}))
    job = admin.train(tiny, data, {"max_length": 64}, wait=False)  # it stays queued, so its streams are silent
    token = admin.create_token("eve", days=1 if end == "revoked" else 3 / 86400)
    updates = mesh.connect(token.secret).stub.WatchJob(WatchJobRequest(name=job.name), timeout=20)
    tls, headers = ssl.create_default_context(cafile=mesh.authority), {"authorization": f"Bearer {token.secret}"}
    url = f"{mesh.status['http_url']}/v1/{job.name}:watch"
    with httpx2.stream("GET", url, headers=headers, verify=tls, trust_env=False, timeout=20) as events:
        assert next(updates).job.job_id == job.job_id and events.is_success
        if end == "revoked":
            admin.revoke_token(token.token_id)
        with pytest.raises(Unauthenticated, match=end), translating_rpc_errors():
            next(updates)
        assert end in events.read().decode().split("data: ")[-1]


def test_a_token_stops_working_when_it_is_revoked_or_expires(mesh):
    admin = mesh.connect("admin")
    revoked, brief = admin.create_token("eve", days=1.5), admin.create_token("eve", days=1 / 86400)
    assert revoked.expire_time.seconds - revoked.create_time.seconds == 36 * 3600
    assert mesh.connect(revoked.secret).status().services
    assert not any(token["secret"] for token in mesh.json("token", "ls")["tokens"])
    mesh.run("token", "revoke", revoked.token_id)
    time.sleep(max(0, brief.expire_time.ToNanoseconds() / 1e9 - time.time()))
    for token, problem in ((revoked, "revoked"), (brief, "expired")):
        with pytest.raises(Unauthenticated, match=problem):
            mesh.connect(token.secret).status()


def test_a_client_trusts_no_unknown_certificate_and_sends_no_token_in_the_clear(mesh, settings):
    with (
        pytest.raises(Unavailable),
        contextlib.closing(Client(f"https://{mesh.status['grpc_address']}", token=ADMIN, settings=settings)) as client,
    ):
        client.status()
    with pytest.raises(BadInput, match="unencrypted"):
        Client("gateway.invalid:50051", token=ADMIN, settings=settings)
