"""One best-of-8 reply, 1,024 tokens in and exactly 64 out, beside `transformers` on the same cores.

The peer runs in fp32 and in bf16, and the faster counts. Rounds alternate, each with a fresh prompt.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from greenroom.core.settings import Settings
from greenroom.engine.engine import Engine
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, Sampling
from greenroom.engine.runner import FastRunner
from greenroom.prompts.prompter import Prompter
from greenroom.quantizer.folder import quantize_to_folder
from greenroom.stores.source import open_source
from greenroom.stress_checker.conversations import conversation
from greenroom.v1.submission_pb2 import Spec

INPUT, OUTPUT, REPLIES, TOP_K = 1024, 64, 8, 40


@torch.inference_mode()
def divergence(source: torch.nn.Module, runner: FastRunner, prompt: list[int]) -> float:
    """The mean KL from the source, over a prompt's tokens, of the products that the predictor computes."""
    ids, decoder = torch.tensor(prompt), runner.decoder
    hidden = decoder.read(ids, [len(ids)])
    ours, theirs = decoder.logits(hidden).log_softmax(-1), source(ids[None]).logits[0].log_softmax(-1)
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())


def generate_with(model: torch.nn.Module) -> Callable[[list[int]], object]:
    options = {"do_sample": True, "top_k": TOP_K, "min_new_tokens": OUTPUT, "max_new_tokens": OUTPUT}
    return lambda prompt: model.generate(torch.tensor([prompt]), num_return_sequences=REPLIES, **options)


def main(name: str, rounds: int, scratch: Path) -> None:
    settings = Settings(home=scratch / "home", devices="cpu")
    source = open_source(name, "", settings)
    quantize_to_folder(source, Spec(profile="int8"), scratch / "int8", settings, lambda *_: None, measure=False)
    prompter, runner = Prompter(source), load_runner(sorted((scratch / "int8").glob("*.safetensors")), "cpu")
    prompts = [prompter.prompt(conversation(n, 2 * INPUT), None, 2 * INPUT).token_ids[-INPUT:] for n in range(rounds)]
    engine, sampling = Engine(runner), Sampling(OUTPUT, REPLIES, top_k=TOP_K, ignore_eos=True)
    peers = {dtype: AutoModelForCausalLM.from_pretrained(name, dtype=dtype) for dtype in ("float32", "bfloat16")}
    contenders = {
        "Greenroom int8": lambda prompt: engine.submit(Request(prompt, sampling, prompter.tokenizer)).result(),
        **{f"transformers {dtype}": generate_with(model) for dtype, model in peers.items()},
    }

    times: dict[str, list[float]] = {label: [] for label in contenders}
    for reply in contenders.values():
        reply(prompts[0][:16])
    for prompt in prompts:
        for label, reply in contenders.items():
            start = time.perf_counter()
            reply(prompt)
            times[label].append(time.perf_counter() - start)

    ours, *theirs = (statistics.median(seconds) for seconds in times.values())
    print(f"{name}, {torch.get_num_threads()} threads, median of {rounds}")
    for label, seconds in times.items():
        print(f"{label:24}{statistics.median(seconds):6.2f} s  ({min(seconds):.2f} to {max(seconds):.2f})")
    kl = statistics.fmean(divergence(peers["float32"], runner, prompt) for prompt in prompts)
    print(f"{min(theirs) / ours:.1f} times faster (target: 4), at a KL of {kl:.4f} (limit: 0.01)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.model, arguments.rounds, Path(folder))
