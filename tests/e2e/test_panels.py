"""Panels, from a spec to submissions, with an arm and a loss from another package."""

import json
import textwrap

import pytest
import yaml

from tests.support.mesh import Home
from tests.support.panels import PROMPTS, panel_spec

PLUGIN = """
    def lopsided(standing):
        from greenroom.trainer.panels.arms import Aim
        return Aim("hinge", [3, 1])

    def hinge(pairs, spec):
        import torch
        from greenroom.trainer.training.losses import Loss, gap
        if len(pairs.policy) > 2:
            raise torch.OutOfMemoryError
        return Loss((7 - gap(pairs.policy - pairs.opponent)).relu(), gap(pairs.policy))
"""
ENTRY_POINTS = "[greenroom.arms]\nlopsided = own_arms:lopsided\n[greenroom.losses]\nhinge = own_arms:hinge\n"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Its tests run in order."""
    (facts := (site := tmp_path_factory.mktemp("site")) / "own_arms-1.dist-info").mkdir()
    (facts / "METADATA").write_text("Metadata-Version: 2.1\nName: own-arms\nVersion: 1\n")
    (facts / "entry_points.txt").write_text(ENTRY_POINTS)
    (site / "own_arms.py").write_text(textwrap.dedent(PLUGIN))
    home = Home(tmp_path_factory.mktemp("lab"), GREENROOM_STRESS_REQUESTS="1")
    home.environment["PYTHONPATH"] = ":".join(filter(None, (str(site), home.environment.get("PYTHONPATH"))))
    yield home
    home.run("down")


@pytest.fixture(scope="module")
def spec(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("spec")
    (folder / "prompts.csv").write_text("\ufeffPrompt\r\n" + "\r\n\r\n".join(PROMPTS[:8]), "utf-8")
    (folder / "panel.yaml").write_text(yaml.safe_dump(panel_spec(tiny, prompts="prompts.csv", chains=["ks"])))
    return folder / "panel.yaml"


def test_every_fault_of_a_spec_is_named_at_once(lab, spec):
    changes = ["objectives=[wit]", "chains=[nash, ks, ks]", "round=3", "generation_params.best_of=1"]
    refused = lab.json("panel", "run", spec, *(f"--set={change}" for change in changes), code=2)["error"]
    assert {fault["field"] for fault in refused["faults"]} == {"objectives", "chains", "round", "generation_params"}
    assert all(word in refused["message"] for word in ("'wit'", "'nash'", "ks is there more", "did you mean rounds"))
    assert lab.json("panel", "run", spec, "--check")["num_prompts"] == 8 and not lab.json("ls")["panels"]


def test_a_panel_reports_its_rounds_and_gains_more_without_redoing_any(lab, spec):
    first = lab.json("panel", "run", spec)
    assert (first["status"], [(c["arm"], c["status"], len(c["rounds"])) for c in first["chains"]]) == (
        "done",
        [("ks", "done", 2)],
    )
    added = "{arm: lopsided, training: {max_steps: 1, micro_batch_tokens: 256}}"
    grown = lab.json("panel", "run", spec, "--set=rounds=5", f"--set=chains=[ks, {added}]")
    ks, own = grown["chains"]
    assert grown["panel_id"] == first["panel_id"] and ks["rounds"][:2] == first["chains"][0]["rounds"]
    assert len(ks["rounds"]) == len(own["rounds"]) == 5
    assert (own["rounds"][0]["weights"], own["rounds"][0]["loss"]) == ([0.75, 0.25], pytest.approx(7, abs=1e-4))
    last = ks["rounds"][-1]
    assert last["win_rates"][0]["win_rate"] > 0.6 and last["kl"] > ks["rounds"][0]["kl"] > 0

    lines = [(line["stage"], line["message"]) for line in lab.json("logs")["lines"]]
    stored = [line for line in lines if "stored" in line[1]]
    assert len(stored) == len(set(stored)) == 4 + 2 * (3 + 4 * 5)
    assert ("lopsided", "queued: out of memory; the same batch goes on in micro-batches of 128 tokens") in lines


def test_the_report_is_shown_drawn_and_submitted(lab, tmp_path):
    listed = lab.json("ls")
    ((panel_id, chains),) = [(panel["panel_id"], panel["chains"]) for panel in listed["panels"]]
    shown = lab.run("show").stdout
    assert not listed["jobs"] and all(word in shown for word in (panel_id, "lopsided", "Nash", "KL", "worst"))
    assert "win rate: brevity, by round" in lab.run("plot").stdout
    lab.run("plot", panel_id, "--out", tmp_path / "panel.png")
    assert (tmp_path / "panel.png").read_bytes().startswith(b"\x89PNG")
    assert "round 5 train" in {span["name"] for span in lab.json("trace")["spans"]}

    lab.run("gc")
    records = lab.json("panel", "submit")["submissions"]
    assert [(r["status"], r["lineage"][-1], r["model_name"]) for r in records] == [
        ("deployed", chain["job_id"], f"{chain['arm']}-round-{chain['best_round']}") for chain in chains
    ]
    assert len(lab.json("panel", "submit", panel_id)["submissions"]) == len(lab.json("ls")["submissions"]) == 2

    assert lab.json("teardown", panel_id)["status"] == "torndown"
    assert not [*lab.path.glob("store/artifacts/*/phase.json")]
    (tmp_path / "hello.json").write_text(json.dumps({"chat_history": [{"sender": "user", "message": "Hello"}]}))
    assert lab.json("chat", "--conversation", tmp_path / "hello.json")["candidates"]
