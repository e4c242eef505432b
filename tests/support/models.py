"""Tiny random models and tokenizers. Needs only torch and transformers, as `make gpu-check` does."""

import functools
import json

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
CORPUS = [
    "Mira: Come in, and shut the door.\nYou: Is it always this cold here in the winter?\n",
    "A lighthouse keeper's Persona: the storm is coming. user assistant system one two three four five 0123456789",
]
VOCABULARY = 400
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
EXTRAS = {
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4},
    "qwen2_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 64,
    },
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}


@functools.cache
def _trained(style):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    if style == "bytes":
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = tokenizers.decoders.ByteLevel(), tokenizers.pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=CONTROLS,
        initial_alphabet=alphabet,
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer.to_str()


def save_tokenizer(folder, chat_template=CHATML, adds_bos=False, style="bytes"):
    tokenizer = tokenizers.Tokenizer.from_str(_trained(style))
    if adds_bos:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": chat_template}))
    return folder


def save_model(folder, model_type="llama", seed=0, dtype=torch.bfloat16, shard_size="1GB", **changes):
    transformers.logging.disable_progress_bar()
    torch.manual_seed(seed)
    fields = SHAPE | EXTRAS.get(model_type, {}) | changes
    if model_type == "gemma3":
        vision = {"hidden_size": 24, "intermediate_size": 20, "num_hidden_layers": 1, "num_attention_heads": 2}
        fields = {"text_config": fields, "vision_config": vision}
    config = transformers.AutoConfig.for_model(model_type, **fields)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # biases start at 0 and norms at 1, where forgetting them would not show
                parameter += 0.1 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return save_tokenizer(folder)


def save_classifier(folder, model_type, labels=("reward",), chat=False):
    """Saves a sequence classifier. A BERT gets only a vocab.txt, as many older classifiers have."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    fields = SHAPE | EXTRAS.get(model_type, {}) | {"id2label": dict(enumerate(labels)), "pad_token_id": None}
    config = transformers.AutoConfig.for_model(model_type, **fields | {"initializer_range": 0.5})
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    if model_type != "bert":
        return save_tokenizer(folder, CHATML if chat else None)
    letters = [*map(chr, range(33, 127))]
    (folder / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)])
    )
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def tensors(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def ascii_model(folder):
    """Saves a model that favours no non-ASCII token: llama-server fails on the invalid UTF-8 of random weights."""
    weights, tokenizer = tensors(save_model(folder)), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    weights["lm_head.weight"][[i for i in range(VOCABULARY) if not tokenizer.decode([i]).isascii()]] = 0
    save_file(
        {name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    return folder
