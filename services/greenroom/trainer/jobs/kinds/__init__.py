"""One class for each kind of job. To add a kind, subclass `base.JobKind` and list it in `registry`."""
