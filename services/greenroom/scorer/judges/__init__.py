"""Judges, which score texts and decide battles. To add one, see `registry`."""
