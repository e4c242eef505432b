"""What the replicas of a mesh on PostgreSQL share: who is alive, locks, and traces."""
