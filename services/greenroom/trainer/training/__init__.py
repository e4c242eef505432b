"""What a worker process does for a training job. Start reading at `loop`."""
