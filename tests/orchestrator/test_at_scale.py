import contextlib

from fob_orc.rules import Orchestrator
from tests.orchestrator import history, locations
from tests.orchestrator.conftest import only_postgres


@only_postgres
def test_two_replicas_lose_and_double_nothing_of_50_locations_when_one_is_killed(database, serve):
    recorded, _ = locations.load(database, serve(), serve(), count=50, rounds=2, batch=5)
    assert recorded == 650


def effort_for_each_filter(database, count):
    """What a first page costs: hundreds of SQLite's instructions, or rows that PostgreSQL reads."""
    effort = []

    def tick():
        effort[-1] += 1

    def rows_read(connection):
        query = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class WHERE relname ~ 'records'"
        return connection.exec_driver_sql(query).scalar()

    with Orchestrator(database) as rules:
        history.fill(rules, count, tagged=20)
        for filters in history.FILTERS:
            effort.append(0)
            with rules.database.read() as connection:
                rules.database.read = lambda: contextlib.nullcontext(connection)
                if rules.database.sqlite:
                    connection.connection.driver_connection.set_progress_handler(tick, 100)
                    rules.records.list(limit=10, **filters)
                else:
                    before = rows_read(connection)
                    rules.records.list(limit=10, **filters)
                    effort[-1] = rows_read(connection) - before
                del rules.database.read
    return effort


def test_no_first_page_reads_more_than_a_sliver_of_the_records(database):
    effort = effort_for_each_filter(database, 40_000)
    assert max(effort) > 0
    assert [(filters, cost) for filters, cost in zip(history.FILTERS, effort, strict=True) if cost > 1000] == []
