"""The Alembic environment of every owner. `Database` supplies the connection and the version table."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
