"""Alembic's entry point. `database.migrate` supplies the connection, inside its own transaction."""

from alembic import context

from fob_orc.store.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
