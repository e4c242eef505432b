"""Panels, from a spec to submissions, with an arm and a loss from another package."""

import json
import os
import statistics
import textwrap
from types import SimpleNamespace

import pytest
import yaml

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
ENTRY_POINTS = "[greenroom.arms]\nlopsided = custom_arms:lopsided\n[greenroom.losses]\nhinge = custom_arms:hinge\n"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def panel_home(module_home, tmp_path_factory):
    """A home whose processes can import a package with an arm and a loss."""
    (dist_info := (site := tmp_path_factory.mktemp("site")) / "custom_arms-1.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: custom-arms\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(ENTRY_POINTS)
    (site / "custom_arms.py").write_text(textwrap.dedent(PLUGIN))
    return module_home(
        stress_requests=1, PYTHONPATH=os.pathsep.join(filter(None, (str(site), os.getenv("PYTHONPATH"))))
    )


@pytest.fixture(scope="module")
def spec(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("spec")
    (folder / "prompts.csv").write_text("\ufeffPrompt\r\n" + "\r\n\r\n".join(PROMPTS[:8]), "utf-8")
    (folder / "panel.yaml").write_text(yaml.safe_dump(panel_spec(tiny, prompts="prompts.csv", chains=["ks"])))
    return folder / "panel.yaml"


@pytest.fixture(scope="module")
def panel(panel_home, spec):
    """A panel that was run, and then run again with more rounds and one more chain."""
    first = panel_home.json("panel", "run", spec)
    added = "{arm: lopsided, training: {max_steps: 1, micro_batch_tokens: 256}}"
    grown = panel_home.json("panel", "run", spec, "--set=rounds=5", f"--set=chains=[ks, {added}]")
    return SimpleNamespace(first=first, grown=grown, log=panel_home.json("logs")["lines"])


def test_every_fault_of_a_spec_is_named_at_once(panel_home, spec):
    before = panel_home.json("ls")["panels"]
    changes = ["objectives=[wit]", "chains=[nash, ks, ks]", "round=3", "generation_params.best_of=1"]
    refused = panel_home.json("panel", "run", spec, *(f"--set={change}" for change in changes), code=2)["error"]
    assert {fault["field"] for fault in refused["faults"]} == {"objectives", "chains", "round", "generation_params"}
    assert all(word in refused["message"] for word in ("'wit'", "'nash'", "ks is there more", "did you mean rounds"))
    assert (
        panel_home.json("panel", "run", spec, "--check")["num_prompts"] == 8
        and panel_home.json("ls")["panels"] == before
    )


def test_a_panel_reports_its_rounds_and_gains_more_without_redoing_any(panel):
    first, grown = panel.first, panel.grown
    assert (first["status"], [(c["arm"], c["status"], len(c["rounds"])) for c in first["chains"]]) == (
        "done",
        [("ks", "done", 2)],
    )
    ks, custom = grown["chains"]
    assert grown["panel_id"] == first["panel_id"] and ks["rounds"][:2] == first["chains"][0]["rounds"]
    assert len(ks["rounds"]) == len(custom["rounds"]) == 5
    assert (custom["rounds"][0]["weights"], custom["rounds"][0]["loss"]) == ([0.75, 0.25], pytest.approx(7, abs=1e-4))
    # One round's win rate varies with the CPU's rounding, which changes the sampled replies.
    assert statistics.mean(done["win_rates"][0]["win_rate"] for done in ks["rounds"]) > 0.6
    assert ks["rounds"][-1]["kl"] > ks["rounds"][0]["kl"] > 0

    lines = [(line["stage"], line["message"]) for line in panel.log]
    stored = [line for line in lines if "stored" in line[1]]
    assert len(stored) == len(set(stored)) == 4 + 2 * (3 + 4 * 5)
    assert ("lopsided", "queued: out of memory; the same batch goes on in micro-batches of 128 tokens") in lines


@pytest.mark.usefixtures("panel")
def test_the_report_is_shown_drawn_and_submitted(panel_home, tmp_path):
    listed = panel_home.json("ls")
    ((panel_id, chains),) = [(panel["panel_id"], panel["chains"]) for panel in listed["panels"]]
    shown = panel_home.run("show").stdout
    assert not listed["jobs"] and all(word in shown for word in (panel_id, "lopsided", "Nash", "KL", "worst"))
    assert "win rate: brevity, by round" in panel_home.run("plot").stdout
    panel_home.run("plot", panel_id, "--out", tmp_path / "panel.png")
    assert (tmp_path / "panel.png").read_bytes().startswith(b"\x89PNG")
    assert "round 5 train" in {span["name"] for span in panel_home.json("trace")["spans"]}

    panel_home.run("gc")
    records = panel_home.json("panel", "submit")["submissions"]
    assert [(r["status"], r["lineage"][-1], r["model_name"]) for r in records] == [
        ("deployed", chain["job_id"], f"{chain['arm']}-round-{chain['best_round']}") for chain in chains
    ]
    assert (
        len(panel_home.json("panel", "submit", panel_id)["submissions"])
        == len(panel_home.json("ls")["submissions"])
        == 2
    )

    assert panel_home.json("teardown", panel_id)["status"] == "torndown"
    assert not [*panel_home.path.glob("store/artifacts/*/phase.json")]
    (tmp_path / "hello.json").write_text(json.dumps({"chat_history": [{"sender": "user", "message": "Hello"}]}))
    assert panel_home.json("chat", "--conversation", tmp_path / "hello.json")["candidates"]
