"""Makes the archive of a home that `test_releases.py` opens. Run it once for each release, with that release installed.

    python -m tests.releases.make_home

The home has one of everything, and is killed in the middle of a job and of a submission. `expected.json` in the
archive holds what that release's commands printed about it.
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

from greenroom.client import Client
from greenroom.core import VERSION
from greenroom.core.settings import Settings
from tests.support.mesh import QUICK, Home, eventually
from tests.support.models import CHATML, save_model, save_tokenizer

ADMIN = "the-admin-token-of-the-release"
HELLO = {"memory": "A guide.", "chat_history": [{"sender": "user", "message": "Hello"}]}
THINKING = CHATML + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
VOTES = "left,right,winner\nant,bee,left\nant,bee,left\nbee,cat,tie\n"
COMMANDS = ("ls", "alias ls", "token ls", "leaderboard", "leaderboard --judge brevity", "logs tiny_v1", "votes export")


def fill(home, client, folder):
    model = save_model(folder / "tiny", hidden_size=32, intermediate_size=32, head_dim=8, tie_word_embeddings=True)
    save_tokenizer(model, THINKING)
    (rows := folder / "rows.jsonl").write_text(json.dumps({"prompt": "Who keeps the light?", "completion": "Mira."}))
    (votes := folder / "votes.csv").write_text(VOTES)

    client.submit(model, QUICK)
    client.resubmit("tiny_v1", {"generation_params": {"temperature": 0.5}, "formatter": {"prompt_template": ""}})
    client.blend(["tiny_v1", "tiny_v2"])
    client.score("tiny_v1")
    client.create_alias("production", "tiny_v1")
    client.vote(client.battle(HELLO, among=["tiny_v1", "tiny_v2"]).name, "left", "vic")
    client.run_arena(["tiny_v1", "tiny_v2"], judge="brevity", limit=3)
    home.run("votes", "import", votes)
    training = {"max_length": 64, "lora_rank": 2, "learning_rate": 1e-3}
    job = client.train(model, rows, training | {"max_steps": 2})
    expected = {
        "voter_token": client.create_token("vic", "voter").secret,
        "job_id": job.job_id,
        "prompts": {name: client.chat(name, HELLO).model_input for name in ("tiny_v1", "tiny_v2")},
        "output": {command: home.json(*command.split()) for command in COMMANDS},
    }

    unfinished = client.train(job.job_id, rows, training | {"max_steps": 60, "checkpoint_every": 20}, wait=False)
    eventually(lambda: client.job(unfinished.job_id).checkpoints)
    pending = client.submit(job.job_id, QUICK, wait=False)
    eventually(lambda: client.get(pending.submission_id).stages[1].attempts)
    return expected | {"running_job": unfinished.job_id, "pending_submission": pending.submission_id}


def main():
    os.environ["LOGNAME"] = "ada"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        home = Home(folder / "home", admin_token=ADMIN, family_friendly_judge="brevity")
        home.run("up", "--detach")
        try:
            with Client(settings=Settings(home=home.path, admin_token=ADMIN)) as client:
                expected = fill(home, client, folder)
        finally:
            for process in home.processes():
                process.kill()
        (home.path / "expected.json").write_text(json.dumps(expected | {"made_at": str(home.path)}))
        with tarfile.open(Path(__file__).with_name(f"home-{VERSION}.tar.xz"), "w:xz") as archive:
            for path in home.path.iterdir():
                if path.name not in ("logs", "run", "scratch"):
                    archive.add(path, path.name)


if __name__ == "__main__":
    main()
