from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fob_orc.errors import Unavailable
from fob_orc.rules import Orchestrator
from fob_orc.store import schema
from fob_orc.store.database import database_url, migrate
from lib_worker.errors import FobError, NewerFormatError
from tests.orchestrator.rig import report, station


def test_the_migrations_make_the_schema(database):
    engine = sa.create_engine(database_url(database), poolclass=sa.NullPool)
    with engine.begin() as connection:
        migrate(connection)
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION


def test_a_newer_database_is_refused(rules, database):
    with rules.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0999'")
    with pytest.raises(NewerFormatError, match="Upgrade fob-lines"):
        Orchestrator(database)


def test_another_programs_database_is_left_alone(database):
    with sa.create_engine(database_url(database), poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE tags (x integer)")
    with pytest.raises(FobError, match="another program"):
        Orchestrator(database)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    with pytest.raises(Unavailable, match=r"notes\.txt: file is not a database"):
        Orchestrator(tmp_path / "notes.txt")


@pytest.mark.parametrize("address", ["postgresql://u:a@hunter2@db/x", "postgres:/u:hunter2@db", "password=hunter2"])
def test_a_mistyped_address_is_refused_without_its_password(address):
    with pytest.raises(FobError, match="--database") as refusal:
        database_url(address)
    assert "hunter2" not in str(refusal.value)


def test_sixteen_writers_start_on_an_empty_database_and_none_is_locked_out(database):
    def write(number):
        with Orchestrator(database) as rules:
            rules.definitions.push([], [station("L1")])
            for run in range(5):
                rules.runs.trigger("L1")
                rules.worker("local").report("project", None, [report(f"r{number}-{run}"), report("shared")])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(16)))
    with Orchestrator(database) as rules:
        page = rules.records.list(limit=500)
    assert page["page_context"]["total"] == len(page["data"]) == 161
