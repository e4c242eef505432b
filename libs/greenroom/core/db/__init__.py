"""The database, on SQLite or PostgreSQL, and its migrations."""
