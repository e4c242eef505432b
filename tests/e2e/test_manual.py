"""The manual's commands and links."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from greenroom.cli.main import app
from tests.support.models import save_classifier

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_the_flags_that_the_manual_gives_it(page):
    lines = [line for block in blocks(page) for line in re.split(r"\n|; (?=greenroom)", block.replace("\\\n", " "))]
    for line in (line for line in lines if line.startswith("greenroom ")):
        command, words = typer.main.get_command(app), shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags, line
        assert not hasattr(command, "commands") or words[0].startswith("-"), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_the_manual_lists_every_command():
    manual = (ROOT / "docs/command-line.md").read_text("utf-8")
    assert not [name for name in typer.main.get_command(app).commands if not re.search(rf"`{name}\b", manual)]


@pytest.mark.slow
def test_the_readme_the_tutorial_and_the_python_examples_run_as_written(new_home, tiny, tmp_path):
    """Each model name that they use is a folder with a tiny model, and a tiny judge replaces the real ones."""
    for name in ("current-model", "runs/checkpoint-1", "my-finetune", "huggingfacetb-smollm2-135m-instruct"):
        shutil.copytree(tiny, tmp_path / name)
    (tmp_path / "HuggingFaceTB").mkdir()
    (tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct").symlink_to(tmp_path / name)
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("typescript"))
    judge = str(save_classifier(tmp_path / "judge", "gpt2"))
    settings = {"family_friendly_judge": judge, "arena_judge": judge, "family_friendly_margin": 0.5}
    home = new_home(HF_HUB_OFFLINE="1", stress_requests=1, profile_max_clients=2, **settings)
    home.environment["PATH"] = f"{Path(sys.executable).parent}:{home.environment['PATH']}"

    def run(*command):
        options = {"cwd": tmp_path, "env": home.environment, "stdin": subprocess.DEVNULL, "timeout": 900}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert not done.returncode, done.stderr[-5000:]

    for page in ("docs/api.md", "README.md", "docs/tutorial.md"):
        for program in blocks(ROOT / page, "python"):
            run(sys.executable, "-c", program.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny)))
        lines = [line for block in blocks(ROOT / page) for line in block.replace("\\\n", " ").splitlines()]
        # An evaluation plays one scene, since the whole suite would take minutes.
        commands = [line + " --limit 1" * line.startswith("greenroom eval ") for line in lines]
        run("sh", "-exc", "\n".join(line for line in commands if line.startswith("greenroom ")))
    listed = home.json("ls")
    assert len(listed["submissions"]) >= 9 and [each["status"] for each in listed["evaluations"]] == ["done"] * 2
