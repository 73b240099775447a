"""A long history of work records, written straight into the tables, and every way to filter it."""

from itertools import product

from fob_orc.store.schema import records
from tests.orchestrator.rig import station

_CHOICES = {
    "status": [None, "completed", "failed", "cancelled", "pending"],
    "station": [None, "S1", "S0"],
    "line": [None, "BUSY", "RETIRED"],
    "tag": [None, "audited"],
}
FILTERS = [
    {name: value for name, value in zip(_CHOICES, values, strict=True) if value}
    for values in product(*_CHOICES.values())
]


def fill(rules, count, tagged):
    """Line BUSY has 28 stations. The records of RETIRED, and the cancelled, are many but old: a trap for a scan."""
    rules.definitions.push([], [station(f"S{n}", "RETIRED" if n in (0, 29) else "BUSY", id=f"s{n}") for n in range(30)])
    tag = rules.tags.create({"name": "audited"})["id"]
    start = int(rules.clock()) - count - 1
    statements = [
        f"""INSERT INTO work_records (id, station_id, location, status, trigger, performed_by, done_count, failed_count,
                missed_ticks, created_at, started_at, completed_at, step_outputs)
            WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            SELECT 'r' || n, 's' || CASE WHEN n <= {count // 5} THEN 29 * (n & 1) ELSE 1 + n - n / 28 * 28 END, 'local',
                CASE WHEN n < {count // 4} AND n & 2 = 0 THEN 'cancelled'
                    WHEN n = n / 5 * 5 THEN 'failed' ELSE 'completed' END,
                'watch', 'local/host', 1, 0, 0, {start} + n, {start} + n, {start} + n, '{{"check": {{"seen": 1}}}}'
            FROM numbers""",
        "INSERT INTO tallies SELECT station_id, status, count(*) FROM work_records GROUP BY station_id, status",
        f"""INSERT INTO record_tags SELECT id, '{tag}' FROM work_records
            WHERE seq = seq / {count // tagged} * {count // tagged}""",
    ]
    with rules.database.write() as connection:
        for index in records.indexes:
            index.drop(connection)
        for statement in statements:
            connection.exec_driver_sql(statement)
        for index in records.indexes:
            index.create(connection)
        if not rules.database.sqlite:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have
