"""The work behind the operator's commands: running services, `doctor` and moving a home."""
