"""Deployment templates; starting, watching and removing predictors."""
