"""Runs a training job in a worker process. `run` is the entry point, and `loop` has the training loop."""
