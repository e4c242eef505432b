"""The job queue, its workers, training and merges."""
