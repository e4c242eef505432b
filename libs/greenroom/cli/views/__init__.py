"""Rendering results for the terminal."""
