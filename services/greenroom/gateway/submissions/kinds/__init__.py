"""The kinds of submission, one module for each."""
