"""Aliases such as `production`, and their promotion and rollback."""
