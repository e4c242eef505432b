"""The process that runs a panel's chain: it samples, judges and trains, round after round. Start at `run`."""
