"""The implementation of the operator's commands: running services, `doctor` and moving a home."""
