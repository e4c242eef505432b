"""The model that the benchmarks use by default."""

from pathlib import Path

from huggingface_hub import hf_hub_download

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")


def download_demo_model() -> Path:
    """Returns its folder in the Hugging Face cache. Files are fetched by name, since some mirrors cannot list them."""
    for name in (*TOKENIZER_FILES, "generation_config.json", "model.safetensors"):
        hf_hub_download(DEMO_MODEL, name)
    return Path(hf_hub_download(DEMO_MODEL, "config.json")).parent
