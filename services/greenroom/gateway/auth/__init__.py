"""Authentication and authorization: tokens, roles, quotas and allowed sources."""
