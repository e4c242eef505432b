"""Evaluations: models play a suite of scenes, and their replies are checked and compared with a baseline's.

`requests` starts one, and `workflow` runs it through `player`, `judging` and `results`.
"""
