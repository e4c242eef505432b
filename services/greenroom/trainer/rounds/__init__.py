"""The process that runs a panel's chain: each round samples, judges, trains and evaluates. Start at `run`."""
