"""The kinds of submission. To add one, subclass SubmissionKind in a new file and list it in `registry.py`."""
