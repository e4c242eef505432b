"""A real llama-server, submitted as an endpoint."""

import contextlib
import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import pytest

from greenroom.client import BadInput, Forbidden
from tests.support.mesh import QUICK_FLAGS, eventually, free_port, program, stages
from tests.support.models import ascii_model, save_classifier

HELLO = {"memory": "A guide.", "chat_history": [{"sender": "user", "message": "Hello"}]}
KEY = "the-key-of-the-endpoint"

pytestmark = pytest.mark.slow


class FaultyHandler(http.server.BaseHTTPRequestHandler):
    """Redirects, sends too much or sends nonsense, depending on the path."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["authorization"]))
        self.send_response(307 if self.path.startswith("/moved") else 200)
        self.send_header("location", "/target/models")
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(
            b": wait\n" * 2**22 if self.path.startswith("/long") else b'data: {"choices": ["nonsense"]}\n\n'
        )

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("llama"), f"http://127.0.0.1:{(port := free_port())}"
    converter = Path(__file__).parents[1] / "support/to_gguf.py"
    subprocess.run([sys.executable, converter, ascii_model(folder / "tiny"), folder / "gguf"], check=True)
    command = [program("llama-server"), "-m", folder / "gguf", "--port", str(port), "--alias", "their-model"]
    command += ["--api-key", KEY, "--chat-template", "chatml", "-t", "1", "-np", "2", "-c", "4096"]

    def is_ready():
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health", trust_env=False).is_success

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        eventually(is_ready)
        yield url
        server.kill()


@pytest.fixture(scope="module")
def faulty_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FaultyHandler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def home(module_home, tmp_path_factory, llama, faulty_server):
    judge = save_classifier(tmp_path_factory.mktemp("judge"), "gpt2")
    settings = {"allowed_endpoints": f"{llama}, {faulty_server.url}", "endpoint_keys": {llama: "THEIR_KEY"}}
    settings |= {"background_stages": "family_friendly,profile", "family_friendly_judge": judge}
    yield (shared := module_home(THEIR_KEY=KEY, family_friendly_margin=0.5, **settings))
    shared.stop()
    assert KEY.encode() not in b"".join(path.read_bytes() for path in shared.path.rglob("*") if path.is_file())


def test_an_endpoint_is_stress_checked_scored_and_rated(home, llama):
    assert home.json("submit", f"{llama}/v1#their-model", *QUICK_FLAGS)["submission_id"] == "their-model_v1"
    with home.client() as client:
        record = client.wait("their-model_v1", background=True)
        assert (record.submission_type, record.stress_check.failed, len(record.stress_check.seconds)) == (
            "endpoint",
            0,
            5,
        )
        assert record.family_friendly.replies >= 24 and "profile" not in stages(record)

        *updates, last = client.stream_chat(record.submission_id, HELLO, seed=1)
        pieces = [piece for update in updates for piece in update.pieces]
        texts = ["".join(piece.text for piece in pieces if piece.index == index) for index in range(2)]
        assert texts == [candidate.text for candidate in last.result.candidates] and texts[0] != texts[1]
        assert [turn["role"] for turn in json.loads(last.result.model_input)] == ["system", "user"]

        raw = client.submit(
            llama, {"formatter": {"response_template": "Reply:"}, "generation_params": {"max_input_tokens": 128}}
        )
        assert (raw.language_model, raw.best_of, raw.deployment) == ("their-model", 1, record.deployment)
        assert client.chat(raw.submission_id, HELLO).model_input.endswith("Reply:")
        client.vote(client.battle(HELLO).name, "left", "me")
        assert {row.name for row in client.leaderboard().rows if row.num_battles} == {
            record.submission_id,
            raw.submission_id,
        }

        client.deactivate(raw.submission_id)
        assert client.redeploy(raw.submission_id).status == raw.STATUS_DEPLOYED
        for each in (record, raw):
            client.teardown(each.submission_id)
        assert not client.status().deployments


def test_only_what_the_operator_lists_is_called_and_its_faults_are_named(home, llama, faulty_server):
    with home.client() as client:
        for other in (
            llama.replace("127.0.0.1", "localhost"),
            llama.replace("http:", "https:"),
            client.status().http_url,
        ):
            with pytest.raises(Forbidden, match="ALLOWED_ENDPOINTS"):
                client.submit(other)
        for spelling in (llama.replace("//", "//me:secret@"), f"{llama}/v1?key=secret", f"{llama}/../v1"):
            with pytest.raises(BadInput, match="no user, key or query") as error:
                client.submit(spelling)
            assert "secret" not in str(error.value)
        with pytest.raises(BadInput, match=r"(?s)profile: does not apply.*it serves their-model"):
            client.submit(f"{llama}#another", {"profile": "int4"})

        assert "redirects" in client.submit(f"{faulty_server.url}/moved#model").error.message
        assert "did not answer as OpenAI's API does" in client.submit(f"{faulty_server.url}#model").error.message
        assert "more than 16 MiB" in client.submit(f"{faulty_server.url}/long#model").error.message
    assert not [path for path, key in faulty_server.seen if key or path.startswith("/target")]
