"""Compares losses and gradients with TRL, which does its own tokenizing and padding of the same rows."""

import datasets
import pytest
import torch
import transformers
import trl
from trl.experimental import cpo

from tests.support.models import edit_json, save_classifier, save_model
from tests.support.training import PAIRS, Run

ROWS = [
    {column: [{"role": "user" if column == "prompt" else "assistant", "content": text}] for column, text in row.items()}
    for row in PAIRS
]
KINDS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig, {}),
    "dpo": (trl.DPOTrainer, trl.DPOConfig, {"beta": 0.1}),
    "ipo": (trl.DPOTrainer, trl.DPOConfig, {"beta": 0.1, "loss_type": "ipo"}),
    "simpo": (cpo.CPOTrainer, cpo.CPOConfig, {"loss_type": "simpo", "cpo_alpha": 0, "beta": 10, "simpo_gamma": 5}),
    "reward": (trl.RewardTrainer, trl.RewardConfig, {}),
}


@pytest.mark.parametrize("method", KINDS)
def test_the_loss_and_the_gradients_agree(method, tmp_path, settings):
    folder, other = tmp_path / "model", save_model(tmp_path / "reference", seed=1, dtype=torch.float32)
    save_classifier(folder, "llama", chat=True) if method == "reward" else save_model(folder, dtype=torch.float32)
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    for each in (folder, other):
        opening = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
        edit_json(each / "tokenizer_config.json", chat_template=template + opening, pad_token="<unk>", bos_token=None)
    rows = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in ROWS] if method == "sft" else ROWS
    spec = {"method": method, "lora_rank": 0, "max_steps": 1, "max_gradient_norm": 0, "micro_batch_tokens": 100}
    ours = Run(folder, rows, settings, **spec)
    trainer, config, options = KINDS[method]
    references = {}
    if trainer is trl.DPOTrainer:  # another model than the policy, or every margin would be 0
        (reference := Run(other, rows, settings, **spec)).steps()
        ours.loop.reference = reference.loop.reference
        references = {"ref_model": transformers.AutoModelForCausalLM.from_pretrained(other)}

    kind = transformers.AutoModelForSequenceClassification if method == "reward" else transformers.AutoModelForCausalLM
    on_cpu = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "save_strategy": "no"}
    arguments = config(
        tmp_path / "trl", max_steps=1, per_device_train_batch_size=4, max_grad_norm=0, **on_cpu, **options
    )
    model, expected = kind.from_pretrained(folder), {}

    class Keep(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            expected.update({name: parameter.grad.clone() for name, parameter in model.named_parameters()})

    theirs = trainer(
        model,
        **references,
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(folder),
        callbacks=[Keep()],
    ).train()
    loss, gradients = ours.gradients()
    assert loss == pytest.approx(theirs.training_loss, rel=1e-4)
    for name, gradient in expected.items():
        assert (gradients[name] - gradient).norm() < 1e-3 * gradient.norm(), name
