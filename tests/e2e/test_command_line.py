"""The contract of the command line: its JSON, its exit codes and the imports that it avoids."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mesh import QUICK_FLAGS, free_port

CONVERSATION = Path(__file__).parents[2] / "examples/conversation.json"


def test_a_submission_from_the_command_line(home, tiny):
    name = "[red]:smile: \x1b[2J"
    done = home.run(
        "submit", "tiny", "--json", "--set", f"model_name={name}", *QUICK_FLAGS, cwd=tiny.parent, new_process=True
    )
    record = json.loads(done.stdout)
    assert "device: " in done.stderr and "stress_check" in done.stderr
    assert (record["status"], record["display_name"], record["model_size"]) == ("deployed", name, "113K")
    assert record["celo_rating"] is record["family_friendly_score"] is record["error"] is None
    assert record["stress_check"]["requests"] == 5 and max(record["stress_check"]["input_tokens"]) <= 128
    assert home.json("show") == record == home.json("ls")["submissions"][0]
    assert "[red]:smile: \\x1b[2J" in home.run("show").stdout
    assert home.json("logs", "-f") == home.json("logs", record["submission_id"])

    reply = home.json("chat", "--conversation", CONVERSATION)
    assert (
        reply["model_input"] == home.json("render", tiny, "--conversation", CONVERSATION, *QUICK_FLAGS)["model_input"]
    )
    assert reply["model_output"] == max(reply["candidates"], key=lambda candidate: candidate["reward"])["text"]
    assert home.run("chat", input="Hi\n\nAnd you?\n").stdout.count("Bot: ") == 2
    assert home.json("teardown", record["submission_id"])["status"] == "torndown"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "nothing_v1"], "no submission nothing_v1"),
        (["submit", "./no/such/folder", "--check"], "not a folder"),
        (["submit", "not a name"], "not a folder, a Hugging Face repo"),
        (["submit", "a/b", "--set", "oops"], "KEY=VALUE"),
        (["submit", "a/b", "-f", "absent.yaml"], "cannot read absent.yaml"),
        (["render", "a/b", "--conversation", __file__], "test_command_line.py"),
        (["show", ""], "no submission"),
        (["serve", "teapot"], "no service"),
        (["submit"], "bad arguments"),
    ],
)
def test_bad_input_exits_2_with_one_json_document(home, arguments, message):
    assert message in home.json(*arguments, code=2)["error"]["message"]


def test_quantize_needs_no_mesh(new_home, tiny, tmp_path):
    home = new_home()
    result = home.json("quantize", tiny, tmp_path / "out", "--profile", "int8", "--no-receipt")
    assert result["bytes_in"] == 2 * 112_960 > result["bytes_out"] and result["receipt"] is None
    assert not home.processes()


def test_ports_can_be_chosen_and_one_in_use_is_named(new_home):
    grpc_port, http_port = free_port(), free_port()
    status = new_home().json("up", "--detach", "--grpc-port", grpc_port, "--http-port", http_port)
    assert (status["grpc_address"], status["http_url"]) == (f"127.0.0.1:{grpc_port}", f"http://127.0.0.1:{http_port}")
    assert "is the port in use" in new_home().run("up", "--detach", "--grpc-port", grpc_port, code=1).stderr
    assert new_home(address=status["grpc_address"]).json("status")["pid"] == status["pid"]


def test_a_mesh_of_another_version_is_noticed(new_home):
    home = new_home()
    home.run("up", "--detach")
    listing = home.path / "run/gateway.json"
    listing.write_text(json.dumps(json.loads(listing.read_text()) | {"version": "0.0.1"}))
    assert "restart it" in home.run("ls", code=1).stderr


@pytest.mark.parametrize(
    ("modules", "too_slow"),
    [
        ("cli.main", "grpc pydantic"),
        ("client cli.views.submissions", "sqlalchemy numpy huggingface_hub opentelemetry.sdk"),
        (
            "gateway.service scorer.service quantizer.service deployer.service stress_checker.service quantizer.worker",
            "torch",
        ),
    ],
)
def test_slow_imports_stay_out(modules, too_slow):
    program = "".join(f"import greenroom.{module}; " for module in modules.split()) + "import sys; print(*sys.modules)"
    assert not set(too_slow.split()) & set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_doctor_says_what_to_fix_and_starts_nothing(new_home):
    healthy = new_home(HF_HUB_OFFLINE="1")
    found = {check["name"]: check["status"] for check in healthy.json("doctor")["checks"]}
    assert found | {"disk": "ok"} == dict.fromkeys(("home", "device", "disk", "database", "store", "mesh"), "ok") | {
        "hub": "warning"
    }
    assert not healthy.processes() and not [*healthy.path.glob("store/*/*")]

    closed = {"GREENROOM_S3_ENDPOINT": f"http://127.0.0.1:{free_port()}", "GREENROOM_S3_ACCESS_KEY": "key"}
    broken = new_home(HF_HUB_OFFLINE="1", devices="cuda:99", store="s3://models", **closed)
    broken.path.mkdir()
    (broken.path / "greenroom.db").write_text("not a database, whatever its name may say")
    fixes = {
        check["name"]: check["fix"] for check in broken.json("doctor", code=1)["checks"] if check["status"] == "failed"
    }
    assert fixes.keys() == {"device", "database", "store"} and "GREENROOM_STORE" in fixes["store"]


def test_the_shell_completes_commands_and_ids(home, deployed, new_home):
    def offered(home, *words):
        line = {"_GREENROOM_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(["greenroom", *words])}
        environment = home.environment | line | {"COMP_CWORD": str(len(words))}
        return subprocess.check_output([sys.executable, "-m", "greenroom.cli"], env=environment, text=True).split()

    assert offered(home, "lead") == ["leaderboard"] and deployed.submission_id in offered(home, "show", "tin")
    assert offered(cold := new_home(), "chat", "tin") == [] == cold.processes()
