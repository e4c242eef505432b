"""Compares each profile's KL on the demo model with llm-compressor's for the same scheme.

Plain `transformers` loads every checkpoint and computes in fp32. Both GPTQs calibrate on Greenroom's default set.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from commands import GREENROOM
from demo_model import DEMO_MODEL
from transformers import AutoModelForCausalLM

from greenroom.core.settings import Settings
from greenroom.prompts import samples
from greenroom.prompts.conversations import read_conversations
from greenroom.prompts.prompter import Prompter
from greenroom.stores.open_source import open_source

TOKENS = 4096
PEER = """
import json, sys, torch
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from transformers import AutoModelForCausalLM
name, out, profile = sys.argv[1:]
int4 = {"num_bits": 4, "strategy": "group", "group_size": 64, "observer": "mse"}
weights = {"int8": {"num_bits": 8}, "fp8": {"num_bits": 8, "type": "float"}}.get(profile, int4)
group = {"targets": ["Linear"], "weights": {"type": "int", "symmetric": True, "strategy": "channel"} | weights}
options = {"config_groups": {"group_0": group}, "ignore": ["lm_head"]}
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
if profile == "int4-gptq":
    rows = Dataset.from_list([{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in json.load(sys.stdin)])
    oneshot(model=model, recipe=GPTQModifier(**options), dataset=rows, num_calibration_samples=len(rows))
else:
    oneshot(model=model, recipe=QuantizationModifier(**options))
model.save_pretrained(out, save_compressed=True)
"""


@torch.inference_mode()
def logprobs(model: str | Path, prompts: list[list[int]]) -> torch.Tensor:
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return torch.cat([loaded(torch.tensor([prompt])).logits[0].log_softmax(-1) for prompt in prompts])


def main(options: argparse.Namespace, scratch: Path) -> None:
    prompter, prompts = Prompter(open_source(DEMO_MODEL, "", Settings(home=scratch))), []
    for conversation in read_conversations(options.conversations, 2**18) if options.conversations else samples.scenes():
        if sum(map(len, prompts)) < TOKENS:
            prompts.append(prompter.prompt(conversation, None, 1024).token_ids)
    calibration = json.dumps([prompter.prompt(each, None, 1024).token_ids for each in samples.calibration()])
    source = logprobs(DEMO_MODEL, prompts)
    print(f"{len(source)} tokens")
    for profile in options.profiles:
        ours, theirs = scratch / profile, scratch / f"peer-{profile}"
        commands = {ours: [*GREENROOM, "quantize", DEMO_MODEL, ours, "--profile", profile, "--no-receipt"]}
        if options.llm_compressor:
            commands[theirs] = [options.llm_compressor, "-c", PEER, DEMO_MODEL, theirs, profile]
        for folder, command in commands.items():
            done = subprocess.run(command, input=calibration, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr[-2000:]
            result = logprobs(folder, prompts)
            kl, top1 = (source.exp() * (source - result)).sum(-1).mean(), source.argmax(-1) == result.argmax(-1)
            print(f"{folder.name:16}KL {kl:.4f}, top-1 {top1.float().mean():.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=Path, help="a JSON Lines file; the receipt's scenes by default")
    parser.add_argument("--llm-compressor", help="the Python of an environment that has it")
    parser.add_argument("--profiles", nargs="+", default=["int8", "fp8", "int4", "int4-gptq"])
    with tempfile.TemporaryDirectory() as name:
        main(parser.parse_args(), Path(name))
