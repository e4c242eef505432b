"""Which architectures get what, by `model_type`. The engine imports this, so it needs no other package."""

from typing import Any

Json = dict[str, Any]

LLAMA_FAMILY = ("llama", "mistral", "qwen2", "qwen3")

# In these, every Linear but the head and the routers is named as `profiles.PROJECTION` expects.
QUANTIZABLE = (
    *LLAMA_FAMILY,
    *("gemma", "gemma2", "gemma3", "gemma3_text", "phi3", "granite", "olmo2", "smollm3"),
    *("mixtral", "qwen2_moe", "qwen3_moe"),
)
