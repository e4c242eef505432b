"""The job queue: storage, leases and lifecycle. It runs in the trainer service."""
