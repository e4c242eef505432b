"""The front door: submissions, their pipeline, their lifecycle and their logs."""
