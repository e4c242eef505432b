"""Votes: `repository` stores them, and the other modules import, export and load them."""
