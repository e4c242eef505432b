"""The trainer service: a queue of training, merge and panel jobs, and the workers that run them."""
