"""The public API of the mesh: submissions, their pipeline, the arena, aliases and access control."""
