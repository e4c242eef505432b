"""Reads conversations, and turns them into the exact tokens of a prompt. Nothing here imports torch."""
