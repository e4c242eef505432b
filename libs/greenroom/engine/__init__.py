"""Runs a model: scheduler, cache, runner, sampling and rewards. Only worker processes import it."""
