"""Quantizes checkpoints to the compressed-tensors format. Start at `quantize.quantize`."""
