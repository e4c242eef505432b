"""One class for each kind of job."""
