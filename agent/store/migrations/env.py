"""Run by Alembic, inside the transaction that `Database` hands it."""

from alembic import context

from agent.store.schema import metadata

context.configure(
    context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
