"""The stress check that a deployment must pass, and the load tests that measure its latency."""
