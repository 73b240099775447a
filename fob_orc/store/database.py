"""Connections and transactions.

A write holds either the whole database or, on PostgreSQL, one location. Under READ COMMITTED each statement
after the lock sees all earlier holders' work, so the rules can read and then write. SQLite has one writer anyway.
"""

import contextlib
import re
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from fob_orc.errors import Unavailable
from fob_orc.store.bell import Bell, FileBell, PostgresBell
from fob_orc.store.schema import REVISION, metadata
from lib_worker.errors import DefinitionError, FobError, NewerFormatError

_EVERYTHING, _LOCATIONS = 0xF0B0, 0xF0B1  # classes of advisory lock
_version = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


def database_url(address: str | Path) -> sa.URL:
    """From a file's path, `sqlite:///path` or `postgresql://…`."""
    # A mistyped connection string must not become a file's name, which is printed with its password.
    if isinstance(address, Path) or not re.search(r"://|^postgres(ql)?:|\b(host|dbname|password)=", address):
        return sa.URL.create("sqlite", database=str(Path(address).expanduser().absolute()))
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(address)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            if "@" in (url.host or ""):
                raise DefinitionError("--database: write an '@' in the password as %40.")
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return database_url(Path(str(url.database)))
    raise DefinitionError("--database: expected a file's path, sqlite:///PATH or postgresql://USER@HOST/NAME.")


class Database:
    bell: Bell

    def __init__(self, address: str | Path) -> None:
        url = database_url(address)
        self.sqlite = url.drivername == "sqlite"
        self._writer = threading.Lock() if self.sqlite else contextlib.nullcontext()
        if self.sqlite:
            self.name = str(url.database)
            file = Path(self.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            self.engine = sa.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1, hide_parameters=True)
            sa.event.listen(self.engine, "connect", _configure_sqlite)
            self.bell = FileBell(file.with_name(f".{file.name}-bell"))
        else:
            self.name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
            self.engine = _postgres_engine(url)
            self.bell = PostgresBell(self.engine)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.bell.close()
        self.engine.dispose()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.TimeoutError:
            raise Unavailable(f"The database {self.name} is too busy to answer. Try again.") from None
        except sa.exc.DBAPIError as error:
            if not isinstance(error, sa.exc.OperationalError) and type(error) is not sa.exc.DatabaseError:
                raise
            cause = str(error.orig).partition("\n")[0]
            raise Unavailable(f"Cannot use the database {self.name}: {cause}") from error

    @contextlib.contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """One consistent view, which holds up no writer."""
        with self._connection() as connection:
            connection.exec_driver_sql("BEGIN" if self.sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextlib.contextmanager
    def write(self, *, everything: bool = True) -> Iterator[sa.Connection]:
        """A write transaction. Without `everything`, definitions stand still, and the caller must `hold` a location."""
        with self._writer, self._connection() as connection:
            lock = f"SELECT pg_advisory_xact_lock{'' if everything else '_shared'}({_EVERYTHING}, 0)"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.sqlite else lock)
            topics = connection.info["topics"] = set()
            yield connection
            for topic in topics:
                self.bell.before_commit(connection, topic)
        for topic in topics:
            self.bell.after_commit(topic)

    def hold(self, connection: sa.Connection, location: str) -> None:
        """Be the only writer of this location's records and sessions, until the transaction ends."""
        if not self.sqlite:
            number = zlib.crc32(location.encode(errors="replace")) >> 1
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCATIONS}, {number})")

    def give_way(self) -> None:
        """Between the transactions of a long job: SQLite keeps no queue, and its writers look only every 100 ms."""
        if self.sqlite:
            time.sleep(0.1)

    def _prepare(self) -> None:
        with self.read() as connection:
            if self._revision(connection) == REVISION:
                return
        if self.sqlite:
            with self._connection() as connection:
                _use_wal(connection)
        with self.write() as connection:
            found = self._revision(connection)
            if found is None:
                # The same tables as the migrations make, which a test checks, without the cost of importing Alembic.
                metadata.create_all(connection)
                _version.create(connection, checkfirst=True)
                connection.execute(_version.insert().values(version_num=REVISION))
            elif found != REVISION:
                migrate(connection)

    def _revision(self, connection: sa.Connection) -> str | None:
        tables = set(sa.inspect(connection).get_table_names())
        found: str | None = connection.scalar(_version.select()) if _version.name in tables else None
        if (found is None and tables & metadata.tables.keys()) or (found and not found.isdecimal()):
            raise FobError(f"The database {self.name} holds another program's tables. Give fob a database of its own.")
        if found and found > REVISION:
            raise NewerFormatError(f"The database {self.name}", found, int(REVISION))
        return found


def announce(connection: sa.Connection, topic: str) -> None:
    """Ring the bell for a location, or for EVERYONE, when this transaction commits."""
    connection.info["topics"].add(topic)


def migrate(connection: sa.Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "fob_orc.store:migrations")
    command.upgrade(settings, "head")


def _use_wal(connection: sa.Connection) -> None:
    # Changing the journal mode does not wait for other processes, as everything else does.
    for tries_left in reversed(range(100)):
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            return
        except sa.exc.OperationalError:
            if not tries_left:
                raise
            time.sleep(0.05)


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # transactions begin when we say, so that a writer starts as a writer
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=FULL")  # the outbox forgets a report once it is committed here
    connection.execute("PRAGMA fullfsync=ON")


def _postgres_engine(url: sa.URL) -> sa.Engine:
    # A replica that hangs or loses its network in mid-transaction must not keep its locks.
    options = f"-c idle_in_transaction_session_timeout=60s {url.query.get('options', '')}"
    try:
        return sa.create_engine(
            url,
            pool_size=10,
            max_overflow=5,
            pool_pre_ping=True,
            hide_parameters=True,
            isolation_level="READ COMMITTED",
            connect_args={"connect_timeout": 10, "options": options, "client_encoding": "utf8"},
        )
    except ImportError:
        raise FobError("PostgreSQL needs its driver. Run: pip install 'fob-lines[postgres]'") from None
