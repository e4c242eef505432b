"""Trains one epoch with TRL and saves the model. It runs in an environment with trl and peft."""

import json
import sys
import time

import datasets
import peft
import torch
import transformers
import trl

model_name, data, out, spec, options = *sys.argv[1:4], *map(json.loads, sys.argv[4:])
is_bf16, rank, accumulation = spec["precision"] == "bf16", spec["lora_rank"], options.pop("accumulation", 1)
trainer_class, config = (trl.SFTTrainer, trl.SFTConfig) if spec["method"] == "sft" else (trl.DPOTrainer, trl.DPOConfig)
arguments = config(
    out,
    num_train_epochs=1,
    per_device_train_batch_size=spec["batch_size"] // accumulation,
    gradient_accumulation_steps=accumulation,
    learning_rate=spec["learning_rate"],
    max_length=spec["max_length"],
    optim="adamw_torch_fused",
    use_cpu=True,
    bf16=is_bf16,
    gradient_checkpointing=False,
    save_strategy="no",
    report_to=[],
    **options,
)
dtype = torch.bfloat16 if is_bf16 and rank else torch.float32
model = transformers.AutoModelForCausalLM.from_pretrained(model_name, dtype=dtype)
with open(data) as file:  # noqa: PTH123
    rows = datasets.Dataset.from_list([*map(json.loads, file)])
adapter = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=32, target_modules="all-linear") if rank else None
reference_seconds, precompute = [0.0], getattr(trainer_class, "_precompute_ref_logps", None)


def timed_precompute(*args, **kwargs):
    start, result = time.perf_counter(), precompute(*args, **kwargs)
    reference_seconds[0] += time.perf_counter() - start
    return result


trainer_class._precompute_ref_logps = timed_precompute
trainer = trainer_class(model, args=arguments, train_dataset=rows, peft_config=adapter)
result = trainer.train()
trainer.save_model()
print(json.dumps({"seconds": reference_seconds[0] + result.metrics["train_runtime"], "loss": result.training_loss}))
