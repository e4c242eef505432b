"""One loaded model answering requests with the best of N replies."""
