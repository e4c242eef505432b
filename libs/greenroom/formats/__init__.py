"""Checkpoint formats: safetensors, model configs, LoRA, compressed-tensors and mergekit. Nothing here imports torch."""
