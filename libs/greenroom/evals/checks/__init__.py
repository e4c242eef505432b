"""The built-in checks, one in each file, and the text functions that they share."""
