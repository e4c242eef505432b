"""Storing, importing and exporting votes."""
