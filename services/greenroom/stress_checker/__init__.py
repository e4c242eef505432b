"""The health gate between a started predictor and a deployed submission."""
