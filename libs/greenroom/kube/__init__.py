"""Kubernetes: a client for its API, pod specs, and workers that run as Jobs."""
