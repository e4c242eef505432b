"""Aliases such as `production`, their promotions and their challengers."""
