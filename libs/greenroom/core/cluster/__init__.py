"""Coordination between the replicas of a mesh on PostgreSQL: membership, discovery and locks."""
