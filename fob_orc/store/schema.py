"""The tables. Times are seconds since 1970. A change here needs a migration and a new REVISION."""

import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index, Table

REVISION = "0001"


class Text(sa.TypeDecorator[str]):
    """Any Python string: NUL, which PostgreSQL refuses, and lone surrogates are spelt out."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


class Json(sa.TypeDecorator[Any]):
    """JSON as text, which keeps the order of keys and takes every escape."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


Time = sa.Double
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
metadata = sa.MetaData()

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", sa.BigInteger, nullable=False),
)
lines = Table(
    "lines",
    metadata,
    Column("id", Text, primary_key=True),
    Column("code", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("location", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("updated_at", Time, nullable=False),
)
stations = Table(
    "stations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("short_code", Text, nullable=False, unique=True),
    Column("line_id", Text, ForeignKey("lines.id"), nullable=False),
    Column("definition", Json, nullable=False),
    Column("locations", Json, nullable=False),  # everywhere it has been, since reports may come late
    Column("scheduled_through", Time, nullable=False),  # every tick up to here has been dealt with
    Column("archived_at", Time),
    Column("file_gone", sa.Boolean, nullable=False),  # archived only because the embedded worker has no file for it
    Column("created_at", Time, nullable=False),
    Column("updated_at", Time, nullable=False),
)
snapshots = Table(
    "snapshots",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("definition", Json, nullable=False),
)
records = Table(
    "work_records",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("station_id", Text, ForeignKey("stations.id", ondelete="CASCADE"), nullable=False),
    Column("location", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("open_at", Text),  # the location, until nothing more is expected of its worker
    Column("trigger", Text, nullable=False),
    Column("performed_by", Text),
    Column("session_id", Text),
    Column("done_count", sa.BigInteger, nullable=False),
    Column("failed_count", sa.BigInteger, nullable=False),
    Column("missed_ticks", sa.BigInteger, nullable=False, default=0),
    Column("created_at", Time, nullable=False),
    Column("claimed_at", Time),
    Column("started_at", Time),
    Column("completed_at", Time),
    Column("cancelled_at", Time),
    Column("cancelled_by", Text),
    Column("snapshot", Text),
    Column("error", Text),
    Column("step_overrides", Json),
    Column("step_timings", Json),
    Column("step_outputs", Json),
    Column("report", Text),
    Index("records_by_time", "created_at", "seq"),
    Index("records_by_status", "status", "created_at", "seq"),
    Index("records_by_station", "station_id", "created_at", "seq"),
    Index("records_by_station_status", "station_id", "status", "created_at", "seq"),
    Index("records_by_session", "session_id", "seq"),
    Index(
        "records_open",
        "open_at",
        sqlite_where=sa.text("open_at IS NOT NULL"),
        postgresql_where=sa.text("open_at IS NOT NULL"),
    ),
)
tallies = Table(
    "tallies",  # how many records there are, since counting a million takes too long for a listing
    metadata,
    Column("station_id", Text, ForeignKey("stations.id", ondelete="CASCADE"), primary_key=True),
    Column("status", Text, primary_key=True),
    Column("value", sa.BigInteger, nullable=False),
)
documents = Table(
    "supporting_docs",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("record_id", Text, ForeignKey("work_records.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("title", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("step_slug", Text, nullable=False),
    Column("filename", Text),
    Column("size_bytes", sa.BigInteger, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("content", sa.LargeBinary, nullable=False),
)
tags = Table(
    "tags",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("color", Text),
    Column("description", Text),
)
station_tags = Table(
    "station_tags",
    metadata,
    Column("owner_id", Text, ForeignKey("stations.id", ondelete="CASCADE"), primary_key=True),
    Column("tag_id", Text, ForeignKey("tags.id", ondelete="CASCADE"), primary_key=True, index=True),
)
record_tags = Table(
    "record_tags",
    metadata,
    Column("owner_id", Text, ForeignKey("work_records.id", ondelete="CASCADE"), primary_key=True),
    Column("tag_id", Text, ForeignKey("tags.id", ondelete="CASCADE"), primary_key=True, index=True),
)
sessions = Table(
    "worker_sessions",
    metadata,
    Column("seq", Serial, primary_key=True),  # a location belongs to the project of its latest session
    Column("id", Text, nullable=False, unique=True),
    Column("project_id", Text, nullable=False),
    Column("location", Text, nullable=False),
    Column("worker_name", Text, nullable=False),
    Column("hostname", Text, nullable=False),
    Column("pid", sa.BigInteger, nullable=False),
    Column("cwd", Text, nullable=False),
    Column("worker_version", Text, nullable=False),
    Column("started_at", Time, nullable=False),
    Column("last_seen_at", Time, nullable=False),
    Column("ended_at", Time),
    Column("ended_as", Text),
    Column("tasks_completed", sa.BigInteger, nullable=False, default=0),
    Column("tasks_failed", sa.BigInteger, nullable=False, default=0),
    Index("sessions_by_location", "location", "seq"),
)
keys = Table(
    "api_keys",
    metadata,
    Column("api_key", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("location", Text),
    Column("created_at", Time, nullable=False),
    Column("revoked_at", Time),
)
