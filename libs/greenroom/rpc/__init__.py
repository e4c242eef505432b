"""Serving and calling gRPC, in the same way for every service."""
