"""The Hub source, through the real client, against a small server that speaks the Hub's protocol."""

import hashlib
import http.server
import json
import threading

import pytest
from huggingface_hub import constants

from greenroom.core.errors import Unavailable
from greenroom.stores.open_source import open_source
from tests.support.mesh import QUICK_FLAGS

COMMIT, TOKEN = "c" * 40, "hf_TheTestsOwnToken"


@pytest.fixture
def hub(tiny):
    files = {path.name: path.read_bytes() for path in tiny.iterdir()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, headers, status = self.path.partition("?")[0], {"X-Repo-Commit": COMMIT}, 200
            if server.failure:
                status, body, headers = server.failure, b"", {}
            elif "acme/gated" not in path:
                status, body, headers = 404, b"", {"X-Error-Code": "RepoNotFound"}
            elif "/tree/" in path:
                body = json.dumps(
                    [
                        {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha256(d).hexdigest()}
                        for n, d in files.items()
                    ]
                )
            elif "/api/" in path:
                body = json.dumps({"id": "acme/gated", "sha": COMMIT})
            elif self.headers["Authorization"] != f"Bearer {TOKEN}":
                status, body, headers = 401, b"", {"X-Error-Code": "GatedRepo"}
            else:
                body = files[name := path.rpartition("/")[2]]
                headers["ETag"] = hashlib.sha256(body).hexdigest()
                if self.headers["Range"]:
                    first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                    status, body = 206, body[first : last + 1]
                elif self.command == "GET":
                    server.downloaded.append(name)
            body = body.encode() if isinstance(body, str) else body
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.downloaded, server.failure = [], None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_gated_repo_needs_the_callers_token_which_is_never_kept(hub, new_home, tmp_path):
    home = new_home(HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}", HF_HOME=str(tmp_path / "hf"), HF_TOKEN="")
    assert "was not found" in home.json("submit", "acme/typo", code=2)["error"]["message"]
    refused = home.json("submit", "acme/gated", *QUICK_FLAGS, code=2)
    assert "is gated" in refused["error"]["message"]

    home.environment["HF_TOKEN"] = TOKEN  # the mesh is already running without it
    assert home.json("submit", "acme/gated", "--check")["model_revision"] == COMMIT
    assert hub.downloaded and not [name for name in hub.downloaded if name.endswith(".safetensors")]

    assert home.json("retry", refused["submission_id"])["status"] == "deployed"
    assert len(hub.downloaded) == len(set(hub.downloaded))
    home.environment["HF_HUB_OFFLINE"] = "1"  # what was downloaded is enough
    assert home.json("quantize", "acme/gated", tmp_path / "out", "--no-receipt")["bytes_in"]
    assert not [path for path in home.path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize("status", [429, 503])
def test_a_failing_hub_is_not_answered_with_the_commit_that_a_branch_once_had(
    hub, settings, tmp_path, monkeypatch, status
):
    monkeypatch.setattr(constants, "ENDPOINT", endpoint := f"http://127.0.0.1:{hub.server_port}")
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
    assert open_source("acme/gated", "", settings, TOKEN).revision == COMMIT
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # huggingface_hub backs off for 23 s in all
    hub.failure = status
    with pytest.raises(Unavailable):
        open_source("acme/gated", "", settings, TOKEN)
    assert open_source("acme/gated", COMMIT, settings, TOKEN).revision == COMMIT
