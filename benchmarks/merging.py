"""Compares a TIES merge of two variants of the demo model with mergekit, and measures memory at two depths.

mergekit runs in its own environment, with several sets of options; the fastest counts. Both are timed as whole
commands that write a folder, and Greenroom's time includes starting its mesh.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch
from commands import GREENROOM, Run, empty_home, run
from demo_model import download_demo_model
from generated import SMALL, generate
from safetensors.torch import load_file, save_file

MERGEKIT_OPTIONS = ["", "--lazy-unpickle --async-write"]
TARGET = 4


def recipe_for(base: Path) -> Path:
    models = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        variant = shutil.copytree(base, base.with_name(f"{base.name}-{seed}"))
        for path in variant.glob("*.safetensors"):
            changed = {name: t + (0.01 * torch.randn(t.shape)).to(t.dtype) for name, t in load_file(path).items()}
            save_file(changed, path, {"format": "pt"})
        models.append({"model": str(variant), "parameters": {"weight": 1 / seed, "density": 0.5}})
    recipe = {"merge_method": "ties", "base_model": str(base), "models": models, "dtype": "bfloat16"}
    base.with_suffix(".yaml").write_text(json.dumps(recipe))
    return base.with_suffix(".yaml")


def run_greenroom(recipe: Path, out: Path) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    with empty_home() as environment:
        return run([*GREENROOM, "merge", recipe, "--out", out], environment)


def run_mergekit(program: str, recipe: Path, out: Path, flags: str) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    return run([program, recipe, out, "--no-write-model-card", *flags.split()])


def main(options: argparse.Namespace, scratch: Path) -> None:
    recipe = recipe_for(shutil.copytree(download_demo_model(), scratch / "base"))
    contenders = {"Greenroom": lambda: run_greenroom(recipe, scratch / "ours")}
    for flags in MERGEKIT_OPTIONS if options.mergekit else []:
        contenders[f"mergekit {flags}"] = partial(run_mergekit, options.mergekit, recipe, scratch / "theirs", flags)
    run_greenroom(recipe, scratch / "ours")  # lets Numba compile, which it does once after an install
    rounds = [{label: measure() for label, measure in contenders.items()} for _ in range(options.rounds)]
    medians = [statistics.median(each[label].seconds for each in rounds) for label in contenders]
    for label in contenders:
        times, peak = ", ".join(f"{each[label].seconds:.1f}" for each in rounds), max(each[label][1] for each in rounds)
        print(f"{label:44}{times} s, {peak / 1e6:.0f} MB at the peak")
    if options.mergekit:
        ours, theirs = (load_file(next((scratch / name).glob("*.safetensors"))) for name in ("ours", "theirs"))
        close = sum(int(torch.isclose(ours[name], theirs[name], 2**-6, 2e-4).sum()) for name in ours)
        print(f"{min(medians[1:]) / medians[0]:.1f} times faster (target: {TARGET})", end="; ")
        print(f"{close / sum(t.numel() for t in ours.values()):.2%} of the weights agree within bf16's rounding")
    narrow = SMALL | {"hidden_size": 1024, "intermediate_size": 4096, "vocab_size": 4096}
    for layers in (2, 32):
        sizes = narrow | {"num_hidden_layers": layers}
        done = run_greenroom(recipe_for(generate(scratch / f"layers-{layers}", sizes)), scratch / "ours")
        print(f"{layers} layers: {done.peak_bytes / 1e6:.0f} MB at the peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mergekit", metavar="PROGRAM", help="mergekit-yaml")
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
