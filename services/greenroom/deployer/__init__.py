"""The deployer: runs a predictor for each deployed artifact, and relays requests to outside endpoints."""
