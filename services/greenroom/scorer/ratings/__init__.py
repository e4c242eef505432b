"""Ratings, verdicts and matchmaking, computed from votes. Only `cache` reads the database."""
