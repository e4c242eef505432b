"""Model merging with mergekit's methods, one tensor at a time and without torch."""
