"""The one way to run a gRPC server, and the one way to call it."""
