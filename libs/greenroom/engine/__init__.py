"""The inference engine. Start at `engine.step`. It imports torch, so only worker processes import it."""
