"""Judges, the family-friendly score, battles, votes and ratings."""
