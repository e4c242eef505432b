"""HTTP: OpenAI's and KServe's routes, the gRPC API as JSON, and the client for outside endpoints."""
