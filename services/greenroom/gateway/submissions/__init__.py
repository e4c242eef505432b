"""Submissions: their kinds, their records, and where those are stored."""
