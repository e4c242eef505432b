"""Groups of supported architectures, by `model_type`. It has no dependencies, because the engine imports it."""

from typing import Any

Json = dict[str, Any]

LLAMA_FAMILY = ("llama", "mistral", "qwen2", "qwen3")

# In these, every Linear except the LM head and the MoE routers has a name that `profiles.PROJECTION` matches.
QUANTIZABLE = (
    *LLAMA_FAMILY,
    *("gemma", "gemma2", "gemma3", "gemma3_text", "phi3", "granite", "olmo2", "smollm3"),
    *("mixtral", "qwen2_moe", "qwen3_moe"),
)
