"""Models that score texts. Only worker processes and the `judge` command load them."""
