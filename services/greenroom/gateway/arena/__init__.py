"""Battles between submissions, their ratings and their retirement."""
