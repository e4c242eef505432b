"""From votes to ratings and verdicts. Nothing here needs a mesh."""
