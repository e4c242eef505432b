"""Checkpoints as data: safetensors, model configs and the compressed-tensors format. Nothing here imports torch."""
