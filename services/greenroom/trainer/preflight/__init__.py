"""Validating a job before it is queued."""
