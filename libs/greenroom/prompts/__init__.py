"""From a conversation to the exact tokens that a model reads. Nothing here imports torch."""
