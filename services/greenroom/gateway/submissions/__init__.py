"""Submissions: their records, their storage and their lifecycle."""
