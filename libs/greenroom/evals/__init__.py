"""Evaluations without their I/O: suites of scenes, checks of replies, statistics, verdicts and reports."""
