"""Panels, which train one base model in several ways (arms) and compare them. `rounds` does the training."""
