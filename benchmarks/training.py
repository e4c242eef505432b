"""Compares one epoch of `greenroom train` with TRL, on the same rows, cores and settings.

TRL runs in its own environment, with several sets of options; the fastest counts. Only rows that neither truncates are
used. "Training" is the steps and the reference pass; "in all" is the whole command, including the start of the mesh.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from commands import GREENROOM, empty_home, run
from demo_model import DEMO_MODEL

from greenroom.core.settings import Settings
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.stores.open_source import open_source
from greenroom.trainer.data import rows

BATCH, MAX_LENGTH, TEMPLATE_TOKENS = 4, 512, 40
ONE_EPOCH = {"epochs": 1, "validation_share": 0, "checkpoint_every": 100_000}
TARGETS = {"sft": 1.3, "dpo": 2}
# `accumulation` splits a batch into single rows, which need no padding.
TRL_OPTIONS = {
    "sft": [{"padding_free": True}, {"accumulation": BATCH}, {}],
    "dpo": [
        {"precompute_ref_log_probs": True, "accumulation": BATCH},
        {"accumulation": BATCH},
        {"precompute_ref_log_probs": True},
    ],
}


def write_rows(source: Path, path: Path, count: int, model: str) -> str:
    """Writes rows in TRL's format, which both trainers read. Returns the training method."""
    tokenizer, kept = Tokenizer(open_source(model, "", Settings())), []
    for row in rows.read(source, str(source))[0]:
        if isinstance(row.prompt, str):
            texts = [row.prompt + reply for reply in row.replies]
            document = dict(zip(("prompt", "chosen", "rejected"), (row.prompt, *row.replies), strict=True))
        else:
            prompt, reply = ([message._asdict() for message in turns] for turns in (row.prompt, row.replies[0]))
            texts, document = [prompt[0]["content"] + reply[0]["content"]], {"prompt": prompt, "completion": reply}
        longest = max(len(tokenizer.encode(text)) for text in texts)
        if longest < MAX_LENGTH - TEMPLATE_TOKENS and len({*texts}) == len(texts):
            kept.append(document)
    path.write_text("".join(json.dumps(document) + "\n" for document in kept[:count]))
    return "dpo" if "chosen" in kept[0] else "sft"


def run_greenroom(model: str, data: Path, spec: dict) -> tuple[float, ...]:
    with empty_home() as environment:
        flags = [f"--set={key}={value}" for key, value in (spec | ONE_EPOCH).items()]
        done = run([*GREENROOM, "train", model, data, *flags, "--json"], environment)
        spans = json.loads(subprocess.check_output([*GREENROOM, "trace", "--json"], env=environment))["spans"]
    training = sum(span["seconds"] for span in spans if span["name"] in ("reference", "steps"))
    loss = statistics.mean(step["loss"] for step in json.loads(done.output)["history"])
    return training, done.seconds, done.peak_bytes / 1e9, loss


def run_trl(python: str, model: str, data: Path, spec: dict, options: dict) -> tuple[float, ...]:
    script = Path(__file__).parent / "peers/with_trl.py"
    done = run([python, script, model, data, data.parent / "trl", json.dumps(spec), json.dumps(options)])
    result = json.loads(done.output.splitlines()[-1])
    return result["seconds"], done.seconds, done.peak_bytes / 1e9, result["loss"]


def main(options: argparse.Namespace, data: Path) -> None:
    method = write_rows(options.file, data, options.rows, options.model)
    spec = {"method": method, "batch_size": BATCH, "max_length": MAX_LENGTH, "learning_rate": 1e-5}
    spec |= {"lora_rank": options.lora_rank, "precision": options.precision}
    contenders = {"Greenroom": lambda: run_greenroom(options.model, data, spec)}
    for variant in TRL_OPTIONS[method][: options.options] if options.trl else []:
        contenders[f"TRL {json.dumps(variant)}"] = partial(run_trl, options.trl, options.model, data, spec, variant)
    rounds = [{label: measure() for label, measure in contenders.items()} for _ in range(options.rounds)]
    medians = {
        label: [*map(statistics.median, zip(*(each[label] for each in rounds), strict=True))] for label in contenders
    }
    print(spec)
    for label, (training, seconds, peak, loss) in medians.items():
        print(f"{label:56} training {training:6.1f} s, in all {seconds:6.1f} s, {peak:.2f} GB, mean loss {loss:.3f}")
    ours, *peers = medians.values()
    if peers:
        ratios = [min(peer[at] for peer in peers) / ours[at] for at in range(3)]
        print("TRL's least over ours: training {:.2f}, in all {:.2f}, memory {:.2f}".format(*ratios), end="")
        print(f" (target: {TARGETS[method]}, in no more memory)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="pairs for DPO, or instructions for SFT")
    parser.add_argument("--trl", metavar="PYTHON", help="of an environment with trl and peft")
    parser.add_argument("--options", type=int, default=3, help="how many of TRL's sets of options to try")
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--rows", type=int, default=160)
    parser.add_argument("--lora-rank", type=int, default=0)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--rounds", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder) / "rows.jsonl")
