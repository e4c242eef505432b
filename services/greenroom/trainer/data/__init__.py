"""Training data: rows, their tokens, and each step's batch. Nothing here imports torch."""
