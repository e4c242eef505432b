"""Kubernetes: its API, the pods that the mesh asks for, and workers that run as Jobs."""
