"""Weight merges, a tensor at a time and without torch."""
