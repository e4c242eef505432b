"""Presenting an evaluation: as an HTML page, as JUnit XML, and as the parts that the terminal shares with them."""
