"""A real llama-server in place of our engine."""

import json
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from greenroom.core.errors import BadInput
from tests.support.mesh import HELLO, QUICK, eventually, program
from tests.support.models import ascii_model, save_classifier

CONVERTER = Path(__file__).parents[1] / "support" / "to_gguf.py"

pytestmark = pytest.mark.slow


def test_another_server_computes_the_replies_and_our_predictor_prompts_and_reranks(new_home, tmp_path):
    server = {
        "prepare": [sys.executable, str(CONVERTER), "{model}", "{scratch}/model.gguf"],
        "command": [program("llama-server"), "-m", "{scratch}/model.gguf", "--port", "{port}", "-np", "4", "-t", "1"],
    }
    server["command"] += ["--repeat-penalty", "0.01"]  # a default of the server's, which no submission asked for
    home = new_home(engines=json.dumps({"llama": server, "vllm": {"command": ["no-such-program"]}}))
    model, reward = ascii_model(tmp_path / "tiny"), save_classifier(tmp_path / "reward", "gpt2")
    spec = QUICK | {"profile": "none", "formatter": {"response_template": "Reply:"}, "reward_model": str(reward)}

    def servers():
        return [process for process in home.processes() if "llama-server" in process.name()]

    with home.client() as client:
        with pytest.raises(BadInput, match="use greenroom, vllm, llama"):
            client.submit(model, {"engine": "rm -rf"})
        theirs = client.submit(model, spec | {"engine": "llama"})
        assert (theirs.status, theirs.engine) == (theirs.STATUS_DEPLOYED, "llama"), theirs.error
        *updates, last = client.stream_chat(theirs.submission_id, HELLO, seed=0)
        reply, pieces = last.result, [piece for update in updates for piece in update.pieces]
        texts = ["".join(piece.text for piece in pieces if piece.index == index) for index in range(2)]
        assert texts == [candidate.text for candidate in reply.candidates] and texts[0] != texts[1]
        assert reply.model_input.endswith("Reply:")

        greedy = {"generation_params": {"temperature": 0, "max_output_tokens": 4}}
        records = [client.resubmit(theirs.submission_id, greedy | {"engine": name}) for name in ("llama", None)]
        by_them, by_us = (client.chat(record.submission_id, HELLO) for record in records)
        assert by_them.candidates == by_us.candidates and len(by_us.candidates) == 2
        assert records[0].deployment == theirs.deployment != records[1].deployment

        [first] = servers()
        port = first.cmdline()[first.cmdline().index("--port") + 1]
        without_key = httpx2.post(f"http://127.0.0.1:{port}/v1/completions", json={"prompt": "Hi"}, trust_env=False)
        assert without_key.status_code == 401
        first.kill()
        assert client.chat(records[0].submission_id, HELLO).candidates == by_us.candidates
        [second] = servers()
        psutil.Process(second.ppid()).kill()  # the predictor, which gets no chance to stop its server
        eventually(lambda: second not in servers())

        missing = client.resubmit(theirs.submission_id, {"engine": "vllm"})
        assert missing.error.stage == "deploy" and "cannot run no-such-program" in missing.error.message
    home.run("down")
    eventually(lambda: not home.processes(), seconds=10)
    assert not list(home.path.rglob("*.gguf"))
