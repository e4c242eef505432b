"""The HTTP protocols that clients already speak, for the gateway and for a predictor alone."""
