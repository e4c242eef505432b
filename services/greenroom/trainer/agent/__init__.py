"""The worker agent, which claims jobs from the queue and runs each in a process."""
