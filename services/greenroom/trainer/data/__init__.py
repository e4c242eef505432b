"""From a user's file to the batches of each step. Nothing here imports torch."""
